"""Draws the lines of the queue's table, at whatever width there is."""

from __future__ import annotations

from typing import NamedTuple

from gpudeck.common.units import format_duration, plural
from gpudeck.engine.model.arrays import array_of
from gpudeck.engine.model.job import JobRow, stale_words
from gpudeck.engine.model.run import Progress
from gpudeck.engine.model.state import STARTED, WAITING
from gpudeck.engine.model.warning import warning_words
from gpudeck.widgets.drawing.gauges import progress_bar
from gpudeck.widgets.drawing.text import (
    Line,
    as_many_as_fit,
    fit,
    format_metric,
    join,
    right,
    spread,
    width_of,
)
from gpudeck.widgets.queue.arrangement import Heading
from gpudeck.widgets.states import STATE_LOOKS, badge, tally


class Columns(NamedTuple):
    """Holds the width of each column. A column of 0 is left out."""

    id: int
    name: int
    state: int
    gpu: int
    util: int
    progress: int
    eta: int
    loss: int
    time: int

    @classmethod
    def within(cls, width: int, longest_ref: int, longest_name: int, with_util: bool) -> Columns:
        """Share a width among the columns, and leave out those for which it is too small."""
        ref, state, eta = max(2, longest_ref), 11, 6
        gpu = 4 if width >= 72 else 0
        util = 4 if with_util and gpu else 0
        loss = 7 if width >= 64 else 0
        time = 6 if width >= 92 else 0
        fixed = ref, state, gpu, util, eta, loss, time
        rest = width - sum(size + 1 for size in fixed if size) - 1
        name = max(6, min(max(longest_name, rest // 4), rest * 11 // 20))
        return cls(ref, name, state, gpu, util, max(1, rest - name), eta, loss, time)

    def line(self, *cells: Line) -> Line:
        """Put a cell in each column. If they run out, the last one takes the rest of the line."""
        parts = []
        for column, size, cell in zip(self._fields, self, cells, strict=False):
            if len(cells) < len(self) and column == self._fields[len(cells) - 1]:
                parts.append(cell)
            elif size:
                is_number = column in ("id", "util", "eta", "loss", "time")
                parts.append((right if is_number else fit)(cell, size))
        return join(parts, " ")

    def header(self) -> Line:
        titles: list[Line] = [[(name.upper(), "muted")] for name in self._fields]
        return self.line(*titles)


def name_width(row: JobRow) -> int:
    return len(row.name) + (len(_labels(row)) if row.tags or row.note else 0)


def _labels(row: JobRow) -> str:
    """Return what follows a job's name: its tags, and a mark if it has a note."""
    return "".join(f" #{tag}" for tag in row.tags) + (" *" if row.note else "")


def job_line(row: JobRow, columns: Columns, depth: int, now: float) -> Line:
    name: Line = [("  " * depth + row.name, "muted" if row.state == "cancelled" else "")]
    if row.tags or row.note:
        name.append((_labels(row), "secondary"))
    if row.priority:
        name = spread(name, [(f"{row.priority:+}", "accent")], columns.name)
    started = row.state in STARTED
    gpus: Line = [(_gpu_list(row.gpus), "" if started else "muted")]
    start: list[Line] = [[(row.ref, "muted")], name, badge(row.state), gpus, _util(row)]
    if mark := stale_words(row.stale):
        return columns.line(*start, [("; ".join(filter(None, (mark, row.reason))), "warning")])
    if row.reason and not started:
        return columns.line(*start, [(row.reason, "error" if row.state == "failed" else "muted")])
    eta = row.progress.eta if row.progress and row.state == "running" else None
    ran = (row.ended_at or now) - row.started_at if row.started_at else None
    return columns.line(
        *start,
        _activity(row, columns.progress, now),
        [("" if eta is None else format_duration(eta), "")],
        [("" if row.loss is None else format_metric(row.loss, 3), "")],
        [("" if ran is None else format_duration(ran), "muted")],
    )


def heading_line(heading: Heading, columns: Columns, folded: bool) -> Line:
    group, sweep = heading.fold
    indent = "  " if group and sweep else ""
    name: Line = [(f"{indent}{'▸' if folded else '▾'} ", "muted"), (sweep or group or "", "bold")]
    size: Line = [(plural(len(heading.members), "point" if sweep else "job"), "muted")]
    room = sum(columns[3:]) + 2
    if task := heading.array:
        name[1], size = (task.name, "bold"), [(plural(len(heading.members), "task"), "muted")]
        why: Line = [(task.reason, "muted")] if task.reason and task.state in WAITING else []
        counts = join([as_many_as_fit(tally(heading.counts), room), why])
        return columns.line([(array_of(task) or "", "muted")], name, size, counts)
    return columns.line([], name, size, as_many_as_fit(tally(heading.counts), room))


def steps(progress: Progress) -> str:
    """Format progress like `1000/2554`, with the epoch where steps count within one."""
    text = "" if progress.step is None else str(progress.step)
    if text and progress.total:
        text += f"/{progress.total}"
    if text and progress.per_epoch and progress.epoch is not None:
        of = f"/{progress.total_epochs}" if progress.total_epochs else ""
        return f"ep {progress.epoch:g}{of} {text}"
    return text


def _activity(row: JobRow, width: int, now: float) -> Line:
    if row.state not in STARTED:
        return [(_ago(now - row.ended_at), "muted")] if row.ended_at else []
    progress = row.progress or Progress()
    count: Line = [(steps(progress), "")]
    if row.warnings:
        return [(f"! {warning_words(row.warnings)}  ", "warning"), *count]
    if row.reason:
        return [(f"! {row.reason}", "warning")]
    stage: Line = [(progress.stage, "muted")] if progress.stage else []
    if progress.fraction is None:
        return join([count if progress.step is not None else [], stage], " ")
    # Bars keep one length from row to row, so that they can be compared.
    size = min(24, width - 10 if width < 30 else width - 20)
    if size < 4 or width_of(count) >= width - size:
        size, count = max(size, min(width - 5, 4)), [(f"{int(progress.fraction * 100)}%", "")]
    bar = progress_bar(progress.fraction, max(0, size), STATE_LOOKS[row.state][1])
    return as_many_as_fit([[*bar, (" ", ""), *count], stage], width, " ")


def _util(row: JobRow) -> Line:
    return [] if row.utilization is None else [(f"{row.utilization}%", "")]


def _ago(seconds: float) -> str:
    """Say how long ago, to the minute, so that ended jobs do not repaint every second."""
    return "just now" if seconds < 60 else f"{format_duration(seconds // 60 * 60)} ago"


def _gpu_list(gpus: tuple[int, ...]) -> str:
    if len(gpus) <= 2 and len(text := ",".join(map(str, gpus))) <= 4:
        return text
    span = f"{gpus[0]}-{gpus[-1]}"
    return (
        span if gpus == tuple(range(gpus[0], gpus[-1] + 1)) and len(span) <= 4 else f"×{len(gpus)}"
    )
