"""Draws runs side by side: their results, and the parameters that differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from gpudeck.engine.model.job import Job
from gpudeck.widgets.drawing.text import UNKNOWN, Line, fit, format_metric, join, width_of
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.metrics.panel import run_mark
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.states import badge

_WIDEST_COLUMN = 28


class DifferencesPanel(Panel):
    """Shows a row for each run, with columns that scroll sideways."""

    BINDINGS: ClassVar[Keys] = [
        key("right", "differences.right", "Later columns", action="pan(1)"),
        key("left", "differences.left", "Earlier columns", action="pan(-1)"),
    ]
    _jobs: Sequence[Job] = ()
    _skipped = 0
    _cut = False

    def show(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        names, *others = _columns(self._jobs)
        self._skipped = max(0, min(self._skipped, len(others) - 1))
        columns = [names, *others[self._skipped :]]
        sizes = [min(_WIDEST_COLUMN, max(map(width_of, column))) for column in columns]
        self._cut = sum(sizes) + 2 * (len(sizes) - 1) > width
        return [join(map(fit, row, sizes)) for row in zip(*columns, strict=True)]

    def footnote(self, width: int) -> Line:
        return [("← → for more columns", "muted")] if self._cut or self._skipped else []

    def action_pan(self, direction: int) -> None:
        self._skipped += direction
        self.redraw()


def _columns(jobs: Sequence[Job]) -> list[list[Line]]:
    names: list[Line] = [
        [(mark, f"{ink} bold"), (f" #{job.ref} ", "muted"), (job.name, "")]
        for job, (mark, ink) in zip(jobs, map(run_mark, range(len(jobs))), strict=True)
    ]
    columns = [("RUN", names), ("STATE", [badge(job.state) for job in jobs])]
    columns.append(("loss", [[(format_metric(job.metrics.get("loss")), "")] for job in jobs]))
    for metric in dict.fromkeys(job.best.metric for job in jobs if job.best):
        bests = [job.best.value if job.best and job.best.metric == metric else None for job in jobs]
        columns.append((f"best {metric or ''}", [[(format_metric(value), "")] for value in bests]))
    for name in dict.fromkeys(name for job in jobs for name in job.params):
        values = [job.params.get(name) for job in jobs]
        if len(set(map(repr, values))) > 1:
            columns.append((name, [[(_text(value), "secondary")] for value in values]))
    return [[[(title, "muted")], *cells] for title, cells in columns]


def _text(value: object) -> str:
    """Format a parameter. A long one keeps its end, as most are paths, which differ there."""
    text = UNKNOWN if value is None else str(value)
    return text if len(text) <= _WIDEST_COLUMN else "…" + text[1 - _WIDEST_COLUMN :]
