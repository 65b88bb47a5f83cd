"""Draws runs side by side: their results, and the parameters that differ."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from gpudeck.common.units import format_spread
from gpudeck.engine.model.figures import Figure, Ranking, Values
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.report import Column
from gpudeck.engine.model.seed_report import SeedRow
from gpudeck.widgets.drawing.text import UNKNOWN, Line, ending, fit, format_metric, join, width_of
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.metrics.panel import run_mark
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.queue.figures import figure_words
from gpudeck.widgets.states import badge

_WIDEST_COLUMN = 28
_UNRANKED = Ranking()


class DifferencesPanel(Panel):
    """Shows a row for each run, with columns that scroll sideways."""

    BINDINGS: ClassVar[Keys] = [
        key("right", "differences.right", "Later columns", action="pan(1)"),
        key("left", "differences.left", "Earlier columns", action="pan(-1)"),
    ]
    _columns: Sequence[list[Line]] = ([],)
    _notes: Sequence[Line] = ()
    _skipped = 0
    _cut = False
    _results: Sequence[Figure] = ()

    def show(
        self, jobs: Sequence[Job], ranking: Ranking = _UNRANKED, scores: Mapping[str, Values] = {}
    ) -> None:
        """Show runs in the order given, which is that of their `ranking`."""
        self._columns, self._notes = _columns(jobs, scores), ()
        self._results = ranking.results
        self.redraw()

    def show_settings(self, rows: Sequence[SeedRow], columns: Sequence[Column]) -> None:
        """Show a row for the seeds of each setting, with what was left out of it below."""
        self._columns, self._results = _setting_columns(rows, columns), ()
        self._notes = [
            [(f"{run_mark(place)[0]} {row.note}", "warning")]
            for place, row in enumerate(rows)
            if row.note
        ]
        self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        names, *others = self._columns
        self._skipped = max(0, min(self._skipped, len(others) - 1))
        columns = [names, *others[self._skipped :]]
        sizes = [min(_WIDEST_COLUMN, max(map(width_of, column), default=0)) for column in columns]
        self._cut = sum(sizes) + 2 * (len(sizes) - 1) > width
        return [*(join(map(fit, row, sizes)) for row in zip(*columns, strict=True)), *self._notes]

    def status(self) -> Line:
        by = ", then by ".join(map(figure_words, self._results))
        return [(f"ranked by {by}", "muted")] if by else []

    def footnote(self, width: int) -> Line:
        return [("← → for more columns", "muted")] if self._cut or self._skipped else []

    def action_pan(self, direction: int) -> None:
        self._skipped += direction
        self.redraw()


def _columns(jobs: Sequence[Job], scores: Mapping[str, Values]) -> list[list[Line]]:
    names: list[Line] = [
        [(mark, f"{ink} bold"), (f" #{job.ref} ", "muted"), (job.name, "")]
        for job, (mark, ink) in zip(jobs, map(run_mark, range(len(jobs))), strict=True)
    ]
    columns = [("RUN", names), ("STATE", [badge(job.state) for job in jobs])]
    if any(job.stale for job in jobs):
        columns.append(("STALE", [[(job.stale or "", "warning")] for job in jobs]))
    if len({job.code for job in jobs} - {None}) > 1:
        columns.append(("code id", [[(_text(job.code), "secondary")] for job in jobs]))
    columns.append(("loss", [[(format_metric(job.metrics.get("loss")), "")] for job in jobs]))
    for metric in dict.fromkeys(job.best.metric for job in jobs if job.best):
        bests = [job.best.value if job.best and job.best.metric == metric else None for job in jobs]
        columns.append((f"best {metric or ''}", [[(format_metric(value), "")] for value in bests]))
    scored = [scores.get(job.ref, {}) for job in jobs]
    for score in dict.fromkeys(each for own in scored for each in own):
        texts = (format_metric(own.get(score)) for own in scored)
        columns.append((figure_words(score), [[(text, "")] for text in texts]))
    for name in dict.fromkeys(name for job in jobs for name in job.params):
        values = [job.params.get(name) for job in jobs]
        if len(set(map(repr, values))) > 1:
            columns.append((name, [[(_text(value), "secondary")] for value in values]))
    return [[[(title, "muted")], *cells] for title, cells in columns]


def _setting_columns(rows: Sequence[SeedRow], columns: Sequence[Column]) -> list[list[Line]]:
    def cell(column: Column, row: SeedRow) -> Line:
        if column.unit == "spread" and (value := column.value(row)):
            return [
                (format_spread(value.mean, value.std) + f" (n={value.n})" * (value.n != row.n), "")
            ]
        return [(_text(column.value(row)), "secondary" if column.role == "param" else "")]

    names: list[Line] = [
        [(mark, f"{ink} bold"), (f" {row.name}", "")]
        for row, (mark, ink) in zip(rows, map(run_mark, range(len(rows))), strict=True)
    ]
    roles = ("count", "best", "param", "score", "final")
    shown = [column for role in roles for column in columns if column.role == role]
    titled = [("SETTING", names), *((c.title, [cell(c, row) for row in rows]) for c in shown)]
    return [[[(title, "muted")], *cells] for title, cells in titled]


def _text(value: object) -> str:
    """Format a parameter. A long one keeps its end, as most are paths, which differ there."""
    return ending(UNKNOWN if value is None else str(value), _WIDEST_COLUMN)
