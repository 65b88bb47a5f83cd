"""Keeps a cursor, marks and folds over any number of jobs, and draws only the rows in view."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, cast

from textual import events
from textual.message import Message

from gpudeck.common.units import format_duration, plural
from gpudeck.engine.model.figures import Figure, Order, Ranking, Values
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.state import ENDED, STARTED
from gpudeck.widgets.bars import hint
from gpudeck.widgets.drawing.text import Line, centred, fit, format_clock, inked, join, notice
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.queue.arrangement import (
    ORDERS,
    OWN_COLUMNS,
    Entries,
    Entry,
    Fold,
    Heading,
    View,
    arrange,
    array_folds,
    by_place,
    folds_of,
    in_order,
    same_place,
)
from gpudeck.widgets.queue.columns import Columns, heading_line, job_line, name_width
from gpudeck.widgets.queue.figures import figure_words
from gpudeck.widgets.queue.sheet import Sheet, Wanted

_EMPTY: list[Line] = [
    [("No jobs yet", "bold")],
    [*hint("n", "runs a command. "), *hint("N", "trains, merges, exports or evaluates.")],
    [("Or, from a shell:", "muted")],
    [("gpudeck run -- python train.py", "secondary")],
    [("gpudeck submit experiment.yaml", "secondary")],
]


class QueuePanel(Panel):
    """Lists jobs under their groups and sweeps."""

    BINDINGS: ClassVar[Keys] = [
        key("space", "queue.mark", "Mark or unmark, to act on many"),
        key("a", "queue.mark_all", "Mark or unmark all that are listed"),
        key("f", "queue.fold", "Fold or unfold this group or sweep"),
        key("F", "queue.fold_all", "Fold or unfold them all"),
        key("v", "queue.flatten", "List with or without groups"),
        key("s", "queue.sort", "Sort by state, id, name, loss or a column"),
        key("S", "queue.reverse", "Reverse the order"),
        key("R", "queue.roam", "Keep the cursor on a running job"),
        key("Z", "queue.enlarge", "Give the queue more room, or less"),
        key("right", "queue.right", "Later columns, where not all fit", action="pan(1)"),
        key("left", "queue.left", "Earlier columns", action="pan(-1)"),
    ]
    MARGIN = 0

    class Moved(Message):
        """Says that the cursor may be on another job."""

    class Enlarged(Message):
        """Says that the queue wants more room than it did, or less."""

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        self.view = View()
        self.marks: set[str] = set()
        self.roaming = False
        self.wanted = Wanted()
        self._sheet = Sheet()
        self._sweeps: dict[Fold, int] = {}  # where the heading of each open sweep is listed
        self._figures: list[Figure] = []  # those that have a column, if there is room
        self._skipped = self._cut = 0  # how many of them are left out, before and after the others
        self._has_moved = False
        self._rows: Sequence[JobRow] = ()
        self._entries = Entries()
        self._arrays: frozenset[Fold] = frozenset()
        self._cursor = 0
        self._longest = (0, 0)
        self._has_util = False  # the column stays once it has come, so that the others hold still
        self._loaded = False
        self._now = 0.0
        self._finish_time: float | None = None

    def show(self, rows: Sequence[JobRow], now: float, finish_time: float | None = None) -> None:
        before, self._now, self._finish_time, self._loaded = self._rows, now, finish_time, True
        if len(rows) == len(before) and all(
            old is new or old == new or same_place(old, new, self.view)
            for old, new in zip(before, rows, strict=True)
        ):
            self._rows = rows
        else:
            self._ask_for_order()
            self._rearrange(rows)
            if self.marks:
                self.marks &= {row.ref for row in rows}
            self._roam()
        self.redraw()

    def show_figures(self, values: Mapping[str, Values], rankings: Mapping[Fold, Ranking]) -> None:
        """Show the figures that were `wanted`, and put the sweeps in their order."""
        job, is_first = self.job, not self._sheet.rankings
        if moved := self._sheet.take(values, rankings):
            cursor = self._cursor
            self._rank(moved)
            if is_first and not self._has_moved and job and job.state in ENDED:
                self._cursor = cursor  # a console opens on a sweep's best, not its last to end
            elif self.top:
                self.top += self._cursor - cursor
        self.redraw()
        if self.job is not job:
            self.post_message(self.Moved())

    def show_order(self, order: Order) -> None:
        """Sort by a figure that has been read, unless the user has chosen another since."""
        if order.figure == self.view.order:
            before, self.view = self.view.ranked, self.view._replace(ranked=order)
            if order.places != (before.places if before else {}):
                self._rearrange(self._rows)
            self.redraw()

    def want_cells(self) -> None:
        """Respond to `wanted` naming other jobs."""

    def want_order(self) -> None:
        """Respond to the jobs, or the figure that sorts them, having changed."""

    def tick(self, now: float) -> None:
        if int(now) != int(self._now):
            self._now = now
            self.redraw()

    @property
    def job(self) -> JobRow | None:
        """Return the job under the cursor, or on a heading, the first job under it."""
        entry = self._entry
        if entry is None:
            return None
        return self._rows[entry if isinstance(entry, int) else entry.members[0]]

    @property
    def rows(self) -> Sequence[JobRow]:
        return self._rows

    @property
    def in_view(self) -> list[JobRow]:
        """Return the job under the cursor, and then those on the screen."""
        entries = self._entries[self.top : self.top + self.inner_size[1]]
        jobs = (self._rows[e if isinstance(e, int) else e.members[0]] for e in entries)
        return [self.job, *jobs] if self.job else []

    @property
    def on_heading(self) -> bool:
        return isinstance(self._entry, Heading)

    @property
    def chosen(self) -> list[JobRow]:
        """Return the jobs that an action applies to: those marked, or else under the cursor."""
        if self.marks:
            return [row for row in self._rows if row.ref in self.marks]
        return self._jobs_in(self._entries[self._cursor : self._cursor + 1])

    def adjust(self, **changes: Any) -> None:
        """Change fields of the `View`, such as the filter or the order."""
        before, self.view = self.view, self.view._replace(**changes)
        if self.view.order != before.order:
            self.view = self.view._replace(ranked=None)
            if isinstance(before.order, Figure) or isinstance(self.view.order, Figure):
                self.want_order()
        if "columns" in changes:
            self.wanted, self._skipped = Wanted(), 0
        if self.view.large != before.large:
            self.post_message(self.Enlarged())
        if changes.keys() - {"columns", "large"}:
            self._rearrange(self._rows)
        self.action_move(0)

    def select(self, job: JobRow | Job) -> bool:
        """Put the cursor on a job, if it is listed."""
        if (place := self._place_of(job)) is not None:
            self.action_move(place - self._cursor)
            self._has_moved = True
        return place is not None

    def unmark(self) -> None:
        self.marks.clear()
        self.redraw()

    @property
    def _entry(self) -> Entry | None:
        return self._entries[self._cursor] if self._entries else None

    def _jobs_in(self, entries: Sequence[Entry]) -> list[JobRow]:
        groups = ([entry] if isinstance(entry, int) else entry.members for entry in entries)
        return [self._rows[index] for group in groups for index in group]

    def _place_of(self, wanted: JobRow | Job | Fold) -> int | None:
        rows, listed = self._rows, enumerate(self._entries)
        if isinstance(wanted, JobRow | Job):
            same_id = (
                (at, rows[e]) for at, e in listed if isinstance(e, int) and rows[e].id == wanted.id
            )
            return next((at for at, row in same_id if row.ref == wanted.ref), None)
        return next((at for at, e in self._entries.headings.items() if e.fold == wanted), None)

    def _rearrange(self, rows: Sequence[JobRow]) -> None:
        """List the rows anew. The cursor stays on its job, or goes to the heading that hides it."""
        entry, job, height = self._entry, self.job, self._cursor - self.top
        if rows is not self._rows:
            self._take_rows(rows)
        self._entries = arrange(rows, self.view)
        self._sweeps = {
            each.fold: at
            for at, each in self._entries.headings.items()
            if each.fold[1] and each.fold not in self.view.folded
        }
        cursor = self._cursor
        self._rank(self._sheet.rankings)
        self._cursor = cursor
        if job is None:  # the first jobs to be listed
            jobs = (at for at, each in enumerate(self._entries) if isinstance(each, int))
            self._cursor = next(jobs, 0)
        else:
            own = [entry.fold] if isinstance(entry, Heading) else []
            hiding = [fold for fold in reversed(folds_of(job)) if fold in self.view.folded]
            wanted: list[JobRow | Fold] = [*own, job, *hiding]
            places = map(self._place_of, wanted)
            nearest = max(0, min(self._cursor, len(self._entries) - 1))
            self._cursor = next((place for place in places if place is not None), nearest)
        if self.top:
            self.top = self._cursor - height

    def _take_rows(self, rows: Sequence[JobRow]) -> None:
        """Note what depends on the rows alone, and not on how they are arranged."""
        self._rows, known, self._arrays = rows, self._arrays, array_folds(rows)
        self.view = self.view._replace(folded=self.view.folded | (self._arrays - known))
        refs = [row.ref for row in rows if row.host]
        refs.append(str(max((row.id for row in rows), default=0)))
        self._longest = (max(map(len, refs)), max(map(name_width, rows), default=0) + 4)

    def _rank(self, sweeps: Iterable[Fold]) -> None:
        """Put these sweeps' points in the order of their results, and the cursor on its job."""
        for fold in sweeps if self._ranks_sweeps else ():
            if (at := self._sweeps.get(fold)) is None:
                continue
            heading, places = self._entries[at], self._sheet.rankings[fold].places
            assert isinstance(heading, Heading)
            points = in_order(self._rows, heading.members, by_place(places), self.view.reverse)
            if at < self._cursor <= at + len(points):
                self._cursor = at + 1 + points.index(cast(int, self._entries[self._cursor]))
            self._entries.replace_jobs(at + 1, points)

    @property
    def _ranks_sweeps(self) -> bool:
        return self.view.order == "state" and OWN_COLUMNS not in self.view.hidden

    def _ask_for_order(self) -> None:
        if isinstance(self.view.order, Figure):
            self.want_order()

    def _ask_for_cells(self, room: int) -> None:
        """Say which jobs are near the view. That changes once a page, and not at every move."""
        page = self.top // room
        near = [
            entry
            for entry in self._entries[max(0, page - 1) * room : (page + 3) * room]
            if isinstance(entry, int)
        ]
        points = [at for at in near if self._rows[at].sweep and self._rows[at].managed]
        folds = {(self._rows[at].group, self._rows[at].sweep) for at in points}
        sweeps = {
            fold: cast(Heading, self._entries[self._sweeps[fold]]).members
            for fold in folds & self._sweeps.keys()
            if OWN_COLUMNS not in self.view.hidden
        }
        has_columns = sweeps or self.view.columns or isinstance(self.view.order, Figure)
        before, self.wanted = self.wanted, Wanted(self._rows, near if has_columns else [], sweeps)
        if (has_columns or before.near) and (before.near, before.sweeps) != (near, sweeps):
            self.want_cells()

    def _roam(self) -> None:
        """Move a roaming cursor to a running job, unless it is on one that has started."""
        if self.roaming and self.job and self.job.state not in STARTED:
            jobs = ((at, self._rows[e]) for at, e in enumerate(self._entries) if isinstance(e, int))
            self._cursor = next((at for at, job in jobs if job.state == "running"), self._cursor)

    def body(self, width: int, height: int) -> list[Line]:
        self.extent = None
        if not self._rows:
            return centred(_EMPTY, width, height) if self._loaded else []
        if not self._entries:
            return notice(self._why_empty(), width, height)
        room = max(1, height - 1)
        self.top = max(min(self.top, self._cursor), self._cursor - room + 1)
        entries = self._entries[self.window(len(self._entries), room)]
        self._ask_for_cells(room)
        columns = self._columns(width - 3, [self._rows[e] for e in entries if isinstance(e, int)])
        return [
            [("  ", ""), *columns.header()],
            *(
                self._line(entry, columns, width, place == self._cursor)
                for place, entry in enumerate(entries, self.top)
            ),
        ]

    def _columns(self, width: int, jobs: Sequence[JobRow]) -> Columns:
        self._has_util |= any(job.utilization is not None for job in jobs)
        hidden = self.view.hidden | (set() if self._has_util else {"util"})
        current = self.job and (self.job.group, self.job.sweep)
        self._figures, claims = self._sheet.columns(self.view, jobs, current)
        self._skipped = max(0, min(self._skipped, len(claims) - 1))
        claims = dict(list(claims.items())[self._skipped :])
        sorted_by = self.view.order
        columns = Columns.within(width, self._longest, hidden, self._figures, claims, sorted_by)
        self._cut = len(claims) - len(columns.figures)
        return columns

    def _why_empty(self) -> str:
        answers = [self.view.answers.get(test) for test in self.view.tests]
        if None in answers:
            return "Testing the jobs…"
        problem = next((answer for answer in answers if isinstance(answer, str)), None)
        return f"{problem or 'No job matches the filter.'} Esc clears it."

    def _line(self, entry: Entry, columns: Columns, width: int, current: bool) -> Line:
        if isinstance(entry, Heading):
            marked = all(self._rows[index].ref in self.marks for index in entry.members)
            folded, ranking = entry.fold in self.view.folded, self._sheet.rankings.get(entry.fold)
            results = ranking.results if ranking and self._ranks_sweeps and not folded else ()
            cells = heading_line(entry, columns, folded, next(iter(results), None))
        else:
            row = self._rows[entry]
            marked = row.ref in self.marks
            depth = len(folds_of(row)) if self.view.grouped else 0
            figures = {figure: self._sheet.text(row, figure) for figure in columns.figures}
            cells = job_line(row, columns, depth, self._now, figures)
        gutter: Line = [("▌" if current else " ", "primary"), ("◆" if marked else " ", "accent")]
        line = [*gutter, *fit(cells, width - 3), (" ", "")]
        return inked(line, "cursor" if self.has_focus else "resting") if current else line

    def caption(self) -> Line:
        return [(f"/{self.view.filter}", "warning")] if self.view.filter else []

    def status(self) -> Line:
        marks: Line = [(f"{len(self.marks):,} marked", "accent")] if self.marks else []
        by, ranked = self.view.order, self.view.ranked
        order = f"by {by if isinstance(by, str) else figure_words(by)}"
        order += ", reversed" if self.view.reverse else ""
        if isinstance(by, Figure) and (ranked is None or ranked.unread):
            order += f", {ranked.unread:,} to read" if ranked else ", reading"
        roaming: Line = [("on what runs", "muted")] if self.roaming else []
        return join([marks, roaming, [] if order == "by state" else [(order, "muted")]])

    def footnote(self, width: int) -> Line:
        finish: Line = []
        if self._finish_time and (left := self._finish_time - self._now) > 0:
            when = f"{format_clock(self._finish_time, self._now)}, in {format_duration(left)}"
            finish = [(f"all done about {when}", "muted")]
        place: Line = [(f"{self._cursor + 1:,}/{len(self._entries):,}", "muted")]
        left_out = self._skipped + self._cut if self._entries else 0
        more: Line = [(f"← → {plural(left_out, 'more column')}", "muted")] if left_out else []
        return join([more, finish, place if self.extent else []], " · ")

    def action_move(self, rows: int) -> None:
        if rows:
            self.roaming, self._has_moved = False, True
        self._cursor = max(0, min(self._cursor + rows, len(self._entries) - 1))
        self.redraw()
        self.post_message(self.Moved())

    def on_click(self, event: events.Click) -> None:
        if 2 <= event.y < self.outer_size.height - 1:
            self.action_move(self.top + event.y - 2 - self._cursor)

    def action_mark(self) -> None:
        self._toggle_marks(self._entries[self._cursor : self._cursor + 1])
        self.action_move(0 if self.on_heading else 1)

    def action_mark_all(self) -> None:
        self._toggle_marks(self._entries)
        self.redraw()

    def _toggle_marks(self, entries: Sequence[Entry]) -> None:
        refs = {row.ref for row in self._jobs_in(entries)}
        self.marks = self.marks - refs if refs <= self.marks else self.marks | refs

    def action_fold(self) -> None:
        entry, job = self._entry, self.job
        folds = [entry.fold] if isinstance(entry, Heading) else folds_of(job) if job else []
        self.adjust(folded=self.view.folded ^ set(folds[-1:]))

    def action_fold_all(self) -> None:
        every = {entry.fold for entry in self._entries.headings.values()}
        self.adjust(folded=frozenset() if every <= self.view.folded else frozenset(every))

    def action_flatten(self) -> None:
        self.adjust(grouped=not self.view.grouped)

    def action_sort(self) -> None:
        orders = [*ORDERS, *self._figures]
        here = orders.index(self.view.order) if self.view.order in orders else -1
        self.adjust(order=orders[(here + 1) % len(orders)])

    def action_pan(self, direction: int) -> None:
        if direction < 0 or self._cut:
            self._skipped += direction
            self.redraw()

    def action_enlarge(self) -> None:
        self.adjust(large=not self.view.large)

    def action_roam(self) -> None:
        self.roaming = not self.roaming
        self._roam()
        self.action_move(0)

    def action_reverse(self) -> None:
        self.adjust(reverse=not self.view.reverse)
