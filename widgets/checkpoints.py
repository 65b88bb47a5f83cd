"""Draws a run's checkpoints as a table with a cursor."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from gpudeck.common.units import format_size, plural
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.outputs import RunCheckpoint
from gpudeck.widgets.drawing.text import (
    Line,
    ending,
    fit,
    format_clock,
    format_metric,
    inked,
    notice,
    right,
)
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.states import job_title

_NONE = "No checkpoints were found. They are looked for in a job's --output."


class CheckpointsPanel(Panel):
    """Lists checkpoints by step. The cursor begins on the best, and else on the last."""

    def __init__(self, job: JobRow) -> None:
        super().__init__("Checkpoints")
        self._job, self._message = job, "Looking at the checkpoints…"
        self._listed: Sequence[RunCheckpoint] = ()
        self._names: list[str] = []
        self._cursor = 0

    @property
    def chosen(self) -> RunCheckpoint | None:
        return self._listed[self._cursor] if self._listed else None

    def show(self, found: Sequence[RunCheckpoint] | str) -> None:
        """Show the checkpoints, or why they are unknown."""
        before = self.chosen and self.chosen.path
        self._message, self._listed = (found, ()) if isinstance(found, str) else (_NONE, found)
        if paths := [each.path for each in self._listed]:
            ranks = [(each.path == before, each.best, at) for at, each in enumerate(self._listed)]
            self._cursor = max(ranks)[2]
            shared = os.path.commonpath([os.path.dirname(os.path.abspath(p)) for p in paths])
            self._names = [os.path.relpath(path, shared) for path in paths]
        self.redraw()

    def action_move(self, rows: int) -> None:
        self._cursor = max(0, min(self._cursor + rows, len(self._listed) - 1))
        self.redraw()

    def caption(self) -> Line:
        return job_title(self._job)

    def status(self) -> Line:
        count, size = len(self._listed), sum(each.bytes for each in self._listed)
        return [(f"{plural(count, 'checkpoint')}, {format_size(size)}", "bold")] if count else []

    def footnote(self, width: int) -> Line:
        return [(ending(self.chosen.path, width), "muted")] if self.chosen else []

    def body(self, width: int, height: int) -> list[Line]:
        if not self._listed:
            return notice(self._message, width, height)
        metric, now = self._listed[0].metric or "score", time.time()
        score = min(20, max(9, len(metric))) + 2
        note = max(len(each.note or "best") for each in self._listed)
        clock = 14 if width - score - note > 60 else 0
        name = max(8, min(max(10, *map(len, self._names)), width - 21 - score - clock - note))

        def row(mark: str, ink: str, *cells: str) -> Line:
            return [
                (mark, "warning"),
                *fit([(ending(cells[0], name), ink)], name),
                *right([(cells[1], ink)], 9),
                *right([(cells[2], ink)], score),
                *right([(cells[3], ink)], 8),
                *(right([(cells[4], "muted")], clock) if clock else []),
                (f"  {cells[5]}", ink or "muted"),
            ]

        room = max(1, height - 1)
        self.top = max(min(self.top, self._cursor), self._cursor - room + 1)
        lines = [row("  ", "muted", "name", "step", metric, "size", "saved", "")]
        for at in range(len(self._listed))[self.window(len(self._listed), room)]:
            each = self._listed[at]
            line = row(
                "★ " if each.best else "  ",
                "warning" if each.best else "",
                self._names[at],
                "–" if each.step is None else str(each.step),
                format_metric(each.score),
                format_size(each.bytes),
                format_clock(each.modified, now),
                each.note or ("best" if each.best else ""),
            )
            lines.append(inked(fit(line, width), "cursor") if at == self._cursor else line)
        return lines
