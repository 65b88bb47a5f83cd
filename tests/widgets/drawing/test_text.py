import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from gpudeck.widgets.drawing.ascii import to_ascii
from gpudeck.widgets.drawing.gauges import stacked_bar
from gpudeck.widgets.drawing.text import (
    clean,
    ending,
    fit,
    fold,
    format_metric,
    paragraph,
    plain,
    width_of,
)

texts = st.text("ab 漢é█\x1b[]0;m\x07\n\x9b", max_size=20)
lines = st.lists(st.tuples(texts, st.just("")), max_size=5)


@given(lines, st.integers(0, 30))
def test_a_fitted_line_has_exactly_its_width_and_no_control_character(line, width):
    text = "".join(text for text, _ in fit(line, width))
    assert cell_len(text) == width
    assert text.isprintable()


def test_a_line_that_is_cut_between_spans_still_says_so():
    assert plain(fit([("abc", ""), ("def", "bold")], 3)) == "ab…"


@pytest.mark.parametrize(
    "escape", ["\x1b]0;title\x07", "\x1b]52;c;eA==\x1b\\", "\x1b[2J", "\x1bc", "\u202e", "\udc80"]
)
def test_escapes_are_dropped_whole(escape):
    assert clean(f"a{escape}b") == "ab"


@given(st.lists(st.text("ab 漢", max_size=20), max_size=4), st.integers(2, 12))
def test_folding_loses_nothing_and_keeps_to_the_width(parts, width):
    rows = fold([(part, "") for part in parts], width)
    assert "".join(map(plain, rows)) == "".join(parts)
    assert all(width_of(row) <= width for row in rows)


def test_prose_breaks_between_words_unless_one_is_too_long():
    rows = paragraph("read /a/very/long/path now", 10)
    assert list(map(plain, rows)) == ["read", "/a/very/lo", "ng/path", "now"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.91234, "1.912"),
        (0.0021, "0.0021"),
        (3e-6, "3e-6"),
        (2.5e-10, "2.5e-10"),
        (12345.6, "12346"),
        (1.5e12, "1.5e12"),
        (0, "0"),
        (math.nan, "NaN"),
        (-math.inf, "-inf"),
        (None, "–"),
    ],
)
def test_figures_are_short(value, text):
    assert format_metric(value) == text


@given(st.text())
def test_ascii_keeps_every_width(text):
    text = "".join(c for c in clean(text) if cell_len(c) and c.isprintable())
    assert to_ascii(text).isascii()
    assert len(to_ascii(text)) == sum(map(cell_len, text))


def test_a_small_share_of_a_full_bar_still_shows():
    assert plain(stacked_bar([(99, "#", ""), (1, "%", "")], 100, 10)) == "#########%"


@given(texts, st.integers(2, 20))
def test_an_ending_fits_its_cells_and_keeps_all_that_can_be_kept(text, width):
    cut = ending(text, width)
    assert min(width - 1, cell_len(clean(text))) <= cell_len(cut) <= width
    assert clean(text).endswith(cut.removeprefix("…"))
