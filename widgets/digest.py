"""Draws what a stretch of time produced and wasted."""

from __future__ import annotations

from gpudeck.engine.model.digest import Digest
from gpudeck.widgets.drawing.sections import draw_sections
from gpudeck.widgets.drawing.text import Line, notice
from gpudeck.widgets.panel import Panel

_INKS = {"Warnings": "warning", "Failures": "error"}


class DigestPanel(Panel):
    """Shows a digest in titled sections."""

    _digest: Digest | None = None

    def show(self, digest: Digest) -> None:
        self._digest = digest
        self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        if self._digest is None:
            return notice("Reading the jobs…", width, height)
        return draw_sections(self._digest.sections(), width, _INKS)
