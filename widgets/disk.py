"""Draws the disk that outputs take, and the checkpoints that would go or stay."""

from __future__ import annotations

import os
from collections.abc import Sequence

from rich.cells import cell_len

from gpudeck.common.units import format_size
from gpudeck.engine.model.disk import DiskUse, Trim, amount, going, total_use
from gpudeck.widgets.drawing.text import Line, clean, ending, fit, notice, right
from gpudeck.widgets.panel import Panel


class DiskPanel(Panel):
    """Lists outputs, the largest first."""

    def __init__(self) -> None:
        super().__init__("Disk")
        self._uses: Sequence[DiskUse] = ()
        self._message, self._total = "Measuring…", 0

    def show(self, uses: Sequence[DiskUse] | str) -> None:
        """Show the outputs, or why they are unknown."""
        if isinstance(uses, str):
            self._message = uses
        else:
            self._uses = sorted(uses, key=lambda use: -(use.bytes or 0))
            self._total = total_use(uses)
        self.redraw()

    def status(self) -> Line:
        return [(f"{format_size(self._total)} in all", "bold")] if self._uses else []

    def body(self, width: int, height: int) -> list[Line]:
        if not self._uses:
            return notice(self._message, width, height)
        uses = self._uses[self.window(len(self._uses), height)]
        titles = [clean(f"#{use.ref} {use.name}") for use in uses]
        column = min(width // 3, max(map(cell_len, titles)))
        return [
            [
                *right([(use.size or "–", "bold")], 10),
                *fit([(f"  {title}", "")], column + 2),
                (f"  {ending(use.output or 'no output', width - column - 14)}", "muted"),
            ]
            for use, title in zip(uses, titles, strict=True)
        ]


class TrimPanel(Panel):
    """Lists each run's checkpoints, with why each one stays that does."""

    def __init__(self) -> None:
        super().__init__("Checkpoints")
        self._plan: Sequence[Trim] = ()
        self._message = "Looking at the checkpoints…"
        self._drawn: tuple[int, list[Line]] | None = None  # at a width

    def show(self, plan: Sequence[Trim] | str) -> None:
        """Show the plan, or why there is none."""
        if isinstance(plan, str):
            self._message = plan
        else:
            self._plan, self._drawn = plan, None
        self.redraw()

    def caption(self) -> Line:
        if going(self._plan)[0]:
            return [(f"Delete {amount(self._plan)} for good?", "error bold")]
        return [("There is nothing to delete", "")] if self._plan else []

    def content(self, width: int, height: int) -> list[Line]:
        if not self._plan:
            return notice(self._message, width, height)
        if self._drawn is None or self._drawn[0] != width:
            self._drawn = width, [line for run in self._plan for line in _run_lines(run, width)]
        return self._drawn[1]


def _run_lines(run: Trim, width: int) -> list[Line]:
    title = clean(f"#{run.ref} {run.name}  ")
    lines: list[Line] = [
        [(title, "bold"), (ending(run.output or "", width - cell_len(title)), "muted")]
    ]
    if not run.checkpoints:
        why = f"left alone: {run.reason}" if run.reason else "no checkpoints"
        return [*lines, [(clean(f"  {why}"), "muted")]]
    names = [os.path.relpath(each.path, run.output) for each in run.checkpoints]
    column = min(width // 2, max(map(cell_len, names)))
    for each, name in zip(run.checkpoints, names, strict=True):
        verdict = (clean(f"  keep: {each.kept}"), "success") if each.kept else ("  delete", "error")
        size = right([(format_size(each.bytes), "")], 7)
        lines.append([*size, *fit([(f"  {ending(name, column)}", "")], column + 2), verdict])
    return lines
