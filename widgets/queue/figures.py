"""Writes the titles and the values of the columns that hold parameters, metrics and usage."""

from __future__ import annotations

from typing import Any

from gpudeck.common.units import format_duration, format_size
from gpudeck.engine.model import figures
from gpudeck.engine.model.figures import Figure
from gpudeck.widgets.drawing.text import ending, format_metric

_WIDEST = 20
_BEFORE = {"best": "★", "score": "score "}
_UNITS = {
    figures.RAM: format_size,
    figures.GPU_MEMORY: format_size,
    figures.GPU_TIME: format_duration,
    figures.IDLE_TIME: format_duration,
    figures.RUN_TIME: format_duration,
    figures.UTILIZATION: "{:.0f}%".format,
    figures.CORES: "{:.1f}".format,
}


def figure_words(figure: Figure) -> str:
    """Name a figure in a sentence, such as `best eval_loss`."""
    return f"{figure.kind} {figure.name}" if figure.kind in _BEFORE else figure.name


def figure_title(figure: Figure) -> str:
    before = _BEFORE.get(figure.kind, "")
    return before + ending(figure.name, _WIDEST - len(before))


def figure_text(figure: Figure, value: Any) -> str:
    """Write a value. A parameter is as it was given, unless it is a number with many digits."""
    from gpudeck.common.words import as_word

    if figure.kind != "param":
        return _UNITS.get(figure, format_metric)(value)
    text = as_word(value)
    if isinstance(value, float):
        return format_metric(value) if len(text) > 8 else text.replace("e-0", "e-")
    return ending(text, _WIDEST)
