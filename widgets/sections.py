"""Draws an answer that consists of titled sections, such as the findings of `doctor`."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.widgets.drawing.sections import Field, draw_sections
from gpudeck.widgets.drawing.text import Line, notice
from gpudeck.widgets.panel import Panel

Sections = Sequence[tuple[str, Sequence[Field]]]

_INKS = {"Faults": "error", "Warnings": "warning"}


class SectionsPanel(Panel):
    """Shows titled sections, or a notice in their place."""

    _shown: Sections | str = "Looking…"

    def show(self, shown: Sections | str) -> None:
        self._shown = shown
        self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        if isinstance(self._shown, str):
            return notice(self._shown, width, height)
        return draw_sections(self._shown, width, _INKS)
