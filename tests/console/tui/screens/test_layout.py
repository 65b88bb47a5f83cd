from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from gpudeck.console.tui.screens.layout import place_panels

PANELS = ["queue", "gpus", "log", "memory", "metrics"]
heights = st.sampled_from([[6], [6, 3, 3], [34, 10, 6], [66, 18, 10]])


@given(st.integers(60, 250), st.integers(13, 68), st.sampled_from(PANELS), heights, st.booleans())
def test_panels_tile_the_screen_and_the_focused_one_shows(
    width, height, focused, gpu_heights, listing
):
    places = place_panels(width, height, focused, gpu_heights, zoomed=False, listing=listing)
    assert {"queue", focused} <= set(places)
    assert sum(place.area for place in places.values()) == width * height
    assert not any(a.overlaps(b) for a, b in combinations(places.values(), 2))
    assert all(place.height >= 4 and place.width >= 30 for place in places.values())


@given(st.integers(80, 250), st.integers(22, 68), heights)
def test_the_four_panels_show_from_80x24_up(width, height, gpu_heights):
    assert set(PANELS[:4]) <= set(place_panels(width, height, "queue", gpu_heights, zoomed=False))
