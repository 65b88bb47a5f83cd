"""Decides where the dashboard's panels go, for any size of terminal."""

from __future__ import annotations

from collections.abc import Sequence

from textual.geometry import Region


def place_panels(
    width: int,
    height: int,
    focused: str,
    gpu_heights: Sequence[int],
    *,
    zoomed: bool,
    listing: bool = False,
    large_queue: bool = False,
) -> dict[str, Region]:
    """Return the region of each panel that shows.

    A panel that has no room of its own takes the log's while it has the focus. While the GPUs have
    it and are `listing` processes, they take the room of the panels beside and below them.
    A `large_queue` leaves room only for the log.
    """
    whole = Region(0, 0, width, height)
    if zoomed:
        return {focused: whole}
    if large_queue:
        queue, log = whole.split_horizontal(height * 3 // 4)
        places = {"queue": queue, "log": log}
    elif height < 18 or width < 70:
        queue, log = whole.split_horizontal((height + 1) // 2)
        places = {"queue": queue, "log": log}
    elif width < 120:
        places = _stacked(whole, gpu_heights)
    else:
        places = _two_columns(whole, gpu_heights)
    if focused not in places:
        places[focused] = places.pop("log")
    elif focused == "gpus" and listing:
        corner = places["gpus"].offset
        covered = Region.from_corners(*corner, width, height)
        places = {name: at for name, at in places.items() if not at.overlaps(covered)}
        places["gpus"] = covered
    return places


def _stacked(whole: Region, gpu_heights: Sequence[int]) -> dict[str, Region]:
    """Lay out a narrow terminal, where the queue and the log get the full width."""
    middle = max(6, _tallest(gpu_heights, max(8, whole.height * 3 // 10)), whole.height // 4)
    queue, rest = whole.split_horizontal((whole.height - middle) * 3 // 5)
    machine, log = rest.split_horizontal(middle)
    gpus, memory = machine.split_vertical(whole.width * 9 // 16)
    return {"queue": queue, "gpus": gpus, "memory": memory, "log": log}


def _two_columns(whole: Region, gpu_heights: Sequence[int]) -> dict[str, Region]:
    left, right = whole.split_vertical(whole.width - min(84, whole.width * 3 // 8))
    queue, log = left.split_horizontal(whole.height // 2)
    tallest = max(6, _tallest(gpu_heights, whole.height // 2))
    gpus, rest = right.split_horizontal(tallest)
    if rest.height < 19:
        return {"queue": queue, "gpus": gpus, "log": log, "memory": rest}
    memory, metrics = rest.split_horizontal(min(18, rest.height // 2))
    return {"queue": queue, "gpus": gpus, "log": log, "memory": memory, "metrics": metrics}


def _tallest(heights: Sequence[int], room: int) -> int:
    return next((height for height in heights if height <= room), room)
