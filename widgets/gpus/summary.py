"""Draws what stands above the process list, in the most detail that fits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.gpu_activity import GpuActivity
from gpudeck.widgets.drawing.text import Line, fit, join, paragraph
from gpudeck.widgets.gpus import lines, sensors

_NARROWEST_CARD = 60


def gpu_rows(
    gpus: Sequence[Gpu], history: Mapping[str, lines.History], width: int, height: int
) -> list[Line]:
    """Draw every GPU as a card if all then fit, and otherwise as a line, in columns if need be."""
    label = max(len(gpu.label) for gpu in gpus)
    across = -(-len(gpus) // max(1, height // lines.CARD_HEIGHT))
    as_cards = height >= lines.CARD_HEIGHT and across <= max(1, width // _NARROWEST_CARD)
    if not as_cards:
        across = min(-(-len(gpus) // height), max(1, (width + 2) // (lines.NARROWEST_LINE + 2)))
    each, down = (width + 2) // across - 2, -(-len(gpus) // across)
    if as_cards:
        cards = (lines.card(gpu, history[gpu.uuid], label, each) for gpu in gpus)
        cells, down = [fit(row, each) for card in cards for row in card], down * lines.CARD_HEIGHT
    else:
        cells = [lines.line(gpu, history[gpu.uuid], label, each) for gpu in gpus]
    return [join(cells[y::down]) for y in range(down)]


def notes(gpus: Sequence[Gpu], width: int) -> Iterator[Line]:
    """Say in full what is wrong with any GPU, for which a line or a card has no room."""
    for gpu in gpus:
        if gpu.error or gpu.set_aside:
            said = "; ".join(filter(None, (gpu.error or gpu.reason, gpu.way_out)))
            yield from paragraph(f"GPU {gpu.label} {said}", width, "error")
        elif gpu.caution:
            yield from paragraph(f"GPU {gpu.label} {gpu.caution}", width, "muted")
        if set(gpu.throttling) - {"power cap"}:  # which any GPU meets at full load
            slowed = f"GPU {gpu.label} is slowed: {', '.join(gpu.throttling)}"
            yield from paragraph(slowed, width, "warning")


def zoomed_rows(gpus: Sequence[Gpu], activity: GpuActivity, width: int) -> Iterator[Line]:
    """Draw the host's load, and the sensors of each whole GPU."""
    if activity.host:
        yield sensors.host_line(activity.host, width)
    if activity.sensors:
        yield from sensors.sensor_table(gpus, activity.sensors, width)
