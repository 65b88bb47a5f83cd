"""Draws the lines of the queue's table, at whatever width there is."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from rich.cells import cell_len

from gpudeck.common.units import format_duration, plural
from gpudeck.engine.model.arrays import array_of
from gpudeck.engine.model.figures import Figure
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
from gpudeck.widgets.queue.figures import figure_title, figure_words
from gpudeck.widgets.states import STATE_LOOKS, badge, tally

_NUMBERS = ("id", "util", "eta", "loss", "time")
_SPARED = ("time", "util", "loss", "gpu")  # in this order, to make room for figures
_ENOUGH, _LEAST = 32, 22  # cells, for the name and the progress together

Cells = Mapping[str | Figure, Line]


class Columns(NamedTuple):
    """Holds the width of each column that shows, from left to right."""

    widths: Mapping[str | Figure, int]

    @classmethod
    def within(
        cls,
        width: int,
        longest: tuple[int, int],
        hidden: Collection[str] = (),
        figures: Sequence[Figure] = (),
        claims: Mapping[Figure, int] = {},
        sorted_by: object = None,
    ) -> Columns:
        """Share a width among the columns, and leave out those for which it is too small.

        `longest` is of the refs and of the names. `claims` has the width of each of the `figures`,
        and the first ones have the first call on the room.
        """
        longest_ref, longest_name = longest
        optional = {
            "gpu": (4, 72),
            "util": (4, 72),
            "eta": (6, 0),
            "loss": (7, 64),
            "time": (6, 92),
        }
        sizes: dict[str | Figure, int] = {"id": max(2, longest_ref), "state": 11}
        sizes |= {n: w for n, (w, least) in optional.items() if width >= least and n not in hidden}

        def rest(without: Collection[str] = ()) -> int:
            return width - sum(size + 1 for name, size in sizes.items() if name not in without) - 1

        spared = [name for name in _SPARED if name != sorted_by]
        for figure, size in claims.items():
            if rest([*spared, "eta"]) - size - 1 < _LEAST:
                break
            sizes[figure] = size
        if has_figures := not claims.keys().isdisjoint(sizes):
            for name in (*spared, "eta"):
                if rest() < (_LEAST if name == "eta" else _ENOUGH):
                    sizes.pop(name, None)
        room = rest()
        most = max(room * 11 // 20, room - 12 if has_figures and room < _ENOUGH else 0)
        sizes["name"] = max(6, min(max(longest_name, room // 4), most))
        sizes["progress"] = max(1, room - sizes["name"])
        params = [figure for figure in figures if figure.kind == "param"]
        order: list[str | Figure] = ["id", "name", *params, "state", "gpu", "util", "progress"]
        order += ["eta", "loss", "time", *figures]
        return cls({name: sizes[name] for name in order if name in sizes})

    @property
    def figures(self) -> list[Figure]:
        return [name for name in self.widths if isinstance(name, Figure)]

    def room(self, first: str, cells: Cells) -> int:
        """Return the width of a column together with those after it that have no cell."""
        names = list(self.widths)
        empty = takewhile(lambda name: name not in cells, names[names.index(first) + 1 :])
        return self.widths[first] + sum(self.widths[name] + 1 for name in empty)

    def line(self, cells: Cells) -> Line:
        """Put each cell in its column. One that is followed by none spreads to the right."""
        spans: list[tuple[str | Figure, int]] = []
        for name, size in self.widths.items():
            if name in cells:
                spans.append((name, size))
            else:
                spans[-1] = spans[-1][0], spans[-1][1] + 1 + size
        parts = []
        for name, size in spans:
            is_number = name.kind != "param" if isinstance(name, Figure) else name in _NUMBERS
            cell = right(cells[name], self.widths[name]) if is_number else cells[name]
            parts.append(fit(cell, size))
        return join(parts, " ")

    def header(self) -> Line:
        titles = {n: n.upper() if isinstance(n, str) else figure_title(n) for n in self.widths}
        return self.line({name: [(title, "muted")] for name, title in titles.items()})


def name_width(row: JobRow) -> int:
    return cell_len(row.name) + (cell_len(_labels(row)) if row.tags or row.note else 0)


def _labels(row: JobRow) -> str:
    """Return what follows a job's name: its tags, and a mark if it has a note."""
    return "".join(f" #{tag}" for tag in row.tags) + (" *" if row.note else "")


def job_line(
    row: JobRow, columns: Columns, depth: int, now: float, figures: Mapping[Figure, str] = {}
) -> Line:
    name: Line = [("  " * depth + row.name, "muted" if row.state == "cancelled" else "")]
    if row.tags or row.note:
        name.append((_labels(row), "secondary"))
    started = row.state in STARTED
    cells: dict[str | Figure, Line] = {
        "id": [(row.ref, "muted")],
        "state": badge(row.state),
        "gpu": [(_gpu_list(row.gpus), "" if started else "muted")],
        "util": _util(row),
    }
    for figure, text in figures.items():
        if text:
            cells[figure] = [(text, "secondary" if figure.kind == "param" else "")]
    if row.priority:
        name = spread(name, [(f"{row.priority:+}", "accent")], columns.room("name", cells))
    cells["name"] = name
    if mark := stale_words(row.stale):
        cells["progress"] = [("; ".join(filter(None, (mark, row.reason))), "warning")]
    elif row.reason and not started:
        cells["progress"] = [(row.reason, "error" if row.state == "failed" else "muted")]
    else:
        eta = row.progress.eta if row.progress and row.state == "running" else None
        ran = (row.ended_at or now) - row.started_at if row.started_at else None
        cells["progress"] = _activity(row, columns.widths["progress"], now)
        cells["eta"] = [("" if eta is None else format_duration(eta), "")]
        cells["loss"] = [("" if row.loss is None else format_metric(row.loss, 3), "")]
        cells["time"] = [("" if ran is None else format_duration(ran), "muted")]
    return columns.line(cells)


def heading_line(heading: Heading, columns: Columns, folded: bool, by: Figure | None) -> Line:
    """Draw a heading. A sweep that is ranked says `by` what."""
    group, sweep = heading.fold
    indent = "  " if group and sweep else ""
    name: Line = [(f"{indent}{'▸' if folded else '▾'} ", "muted"), (sweep or group or "", "bold")]
    size, id = plural(len(heading.members), "point" if sweep else "job"), ""
    first = next(each for each in ("gpu", "util", "progress") if each in columns.widths)
    parts, room = tally(heading.counts), columns.room(first, {})
    counts = as_many_as_fit([*parts, [(f"by {figure_words(by)}", "muted")]] if by else parts, room)
    if task := heading.array:
        name[1], size = (task.name, "bold"), plural(len(heading.members), "task")
        why: Line = [(task.reason, "muted")] if task.reason and task.state in WAITING else []
        id, counts = array_of(task) or "", join([counts, why])
    return columns.line(
        {"id": [(id, "muted")], "name": name, "state": [(size, "muted")], first: counts}
    )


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
