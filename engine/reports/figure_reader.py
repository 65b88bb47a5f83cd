"""Reads the parameters, metrics and usage of a console's rows, and ranks them as a report would.

A job is read again only when its row has changed or it is running, and of a job that is not in
view only what is asked for is kept.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, Generic, TypeVar

from gpudeck.common.words import as_word
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.staleness import Staleness
from gpudeck.engine.model import figures
from gpudeck.engine.model.figures import Figure, Order, Ranking, Values
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.job_map import JobMap
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.model.state import STARTED, WAITING
from gpudeck.engine.readers.metrics.names import usual_mode
from gpudeck.engine.reports.comparison import row_of
from gpudeck.engine.reports.evaluations import ModelProducer
from gpudeck.engine.reports.live_ranking import Contest, Entrant, Scorers, producer_of
from gpudeck.engine.store.queries import in_ids
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import FoundJob

T = TypeVar("T")
_Read = Callable[[Sequence[JobRow]], Iterator[tuple[JobRow, T]]]
_Cost = float | tuple[int, float | str] | None

_PAGE = 100
_MOST_LOGS = 200  # of jobs that gpudeck did not start, read at one time
_SPARE_ENTRANTS = 1000  # kept of the sweeps that have left the view
_SAMPLED = 300  # jobs, whose figures are offered


class _Kept(Generic[T]):
    """Holds something of each of some rows' jobs."""

    def __init__(self, read: _Read[T], *, exact: bool = False) -> None:
        self._read, self._exact = read, exact
        self.unread = 0
        self._rows: Sequence[JobRow] = ()
        self._started: list[JobRow] = []
        self._read_at: JobMap[JobRow] = JobMap()  # each job's row when it was read
        self._kept: JobMap[T] = JobMap()

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, row: JobRow) -> T:
        return self._kept[row.ref]

    def __iter__(self) -> Iterator[tuple[JobRow, T]]:
        return zip(self._read_at.values(), self._kept.values(), strict=True)

    def update(self, rows: Sequence[JobRow], go_on: Callable[[], bool] = lambda: True) -> bool:
        """Read what may have changed, newest first, while `go_on` says so. Say if anything has."""
        due, changed = self._started, False
        if rows is not self._rows:
            due = [row for row in reversed(rows) if row.state in STARTED or not self._holds(row)]
        for count, (row, now) in enumerate(self._read(due), 1):
            ref = row.ref
            # NaN is not equal to itself, but is written the same.
            changed = changed or ref not in self._kept or repr(self._kept[ref]) != repr(now)
            self._read_at[ref], self._kept[ref] = row, now
            if count < len(due) and not go_on():
                self.unread = len(due) - count
                return changed
        self.unread = 0
        if rows is not self._rows:
            self._rows, self._started = rows, [row for row in due if row.state in STARTED]
            if len(self._kept) > len(rows):
                self._read_at, self._kept = (
                    _of_rows(self._read_at, rows),
                    _of_rows(self._kept, rows),
                )
                changed = True
        return changed

    def _holds(self, row: JobRow) -> bool:
        """Say whether the job is as it was read. A watch makes a new row for each change of one."""
        old = self._read_at.get(row.ref)
        if old is row or old is None:
            return old is row
        # The scheduler rewrites the reasons of all waiting jobs at once.
        moved_up = row.state in WAITING and old.reason != row.reason and not self._exact
        return old._replace(reason=row.reason) == row and bool(moved_up or row.host)


class FigureReader:
    """Answers one thread's questions about the figures of jobs. Each may be slow at first."""

    def __init__(
        self, store: Store, found: Callable[[Sequence[JobRow]], Mapping[str, FoundJob]]
    ) -> None:
        self._store, self._found = store, found
        self._scorers = Scorers(store)
        self._in_view = _Kept(partial(self._read, _all_of), exact=True)
        self._values: tuple[int | None, dict[str, Values]] = None, {}  # by the scores' version
        self._sorted_version = 0
        self._contests: dict[Hashable, tuple[Contest, _Kept[Entrant]]] = {}
        self._sorted: tuple[Order, _Kept[Any]] | None = None

    def values(self, rows: Sequence[JobRow], *, scores: bool) -> dict[str, Values]:
        """Return every figure of a few jobs, by ref. `scores` adds their evaluations'."""
        version = self._scorers.version() if scores else None
        if not self._in_view.update(rows) and version == self._values[0]:
            return self._values[1]
        found = {row.ref: values for row, (values, _) in self._in_view}
        producers = [producer for _, (_, producer) in self._in_view if producer and scores]
        for ref, scored in self._scorers.scores(producers).items():
            found[ref] = {**found[ref], **_named("score", scored)}
        self._values = version, found
        return found

    def offered(self, rows: Sequence[JobRow]) -> list[Figure]:
        """List the figures of these jobs, reading one of each sweep or name and no great number."""
        samples: dict[object, JobRow] = {}
        for row in rows:
            samples.setdefault((row.group, row.sweep or row.name, row.state == "done"), row)
            if len(samples) == _SAMPLED:
                break
        read = (values for _, (values, _) in self._read(_all_of, list(samples.values())))
        return list(dict.fromkeys([*(each for values in read for each in values), *figures.USAGE]))

    def rankings(self, sets: Mapping[T, Sequence[JobRow]]) -> dict[T, Ranking]:
        """Rank each set of runs. One that has not changed gets the same object as before."""
        found = {}
        for key, rows in sets.items():
            if not (known := self._contests.pop(key, None)):
                contest = Contest(self._scorers, self._replaced)
                known = contest, _Kept(partial(self._read, contest.entrant))
            contest, entrants = self._contests[key] = known
            changed = entrants.update(rows)
            found[key] = contest.ranking((each for _, each in entrants), changed=changed)
        spare = [key for key in self._contests if key not in sets]
        while sum(len(self._contests[key][1]) for key in spare) > _SPARE_ENTRANTS:
            del self._contests[spare.pop(0)]
        return found

    def order(
        self,
        figure: Figure | None,
        rows: Sequence[JobRow],
        go_on: Callable[[], bool] = lambda: True,
        *,
        again: bool = False,
    ) -> Order | None:
        """Sort by a figure: the best first, or the most used, or else the least.

        It reads while `go_on` says so, and the next call reads on. It returns None if the order is
        as it was, unless asked `again`. With no figure, it forgets what it has read.
        """
        if figure is None:
            self._sorted = None
            return None
        if not (self._sorted and self._sorted[0].figure == figure):
            self._sorted = Order(figure, {}, -1), _Kept(partial(self._sort_values, figure))
        before, kept = self._sorted
        version, self._sorted_version = self._sorted_version, self._scorers.version()
        if kept.update(rows, go_on) or version != self._sorted_version:
            order = Order(figure, self._places(figure, kept), kept.unread)
        else:
            order = before._replace(unread=kept.unread)
        if order == before:
            return before if again else None
        self._sorted = order, kept
        return order

    def _places(self, figure: Figure, kept: _Kept[Any]) -> Mapping[str, int]:
        """Number the jobs by their costs. Of those that tie, the newest comes first."""
        scores = self._scorers.scores([value for _, value in kept if type(value) is ModelProducer])

        def cost(row: JobRow) -> Any:
            if type(own := kept[row]) is ModelProducer:
                return _cost(figure, scores.get(row.ref, {}).get(figure.name))
            return own

        numbers: list[JobRow] = []
        others: list[JobRow] = []
        for row, _ in kept:
            if (known := cost(row)) is not None:
                (others if isinstance(known, tuple) else numbers).append(row)
        for rows in (numbers, others):
            rows.reverse()
            rows.sort(key=cost)
        return JobMap((row.ref, place) for place, row in enumerate(chain(numbers, others)))

    def _read(self, keep: Callable[[Job], T], rows: Sequence[JobRow]) -> Iterator[tuple[JobRow, T]]:
        """Yield each row whose job still exists, with what is kept of that job."""
        staleness, few = Staleness(), sum(not row.managed for row in rows) <= _MOST_LOGS
        for start in range(0, len(rows), _PAGE):
            found = self._found(page := rows[start : start + _PAGE])
            for row in (row for row in page if row.ref in found):
                job = job_view(
                    found[row.ref], "glance" if few else None, staleness, provenance=False
                )
                yield row, keep(job)

    def _sort_values(self, figure: Figure, rows: Sequence[JobRow]) -> Iterator[tuple[JobRow, Any]]:
        """Read what sorts each job. Most jobs' metrics need only one file, which is far quicker."""
        is_metric, others = figure.kind in ("best", "final"), []
        for row in rows:
            if not is_metric or row.host or row.kind == "eval":
                others.append(row)
                continue
            folder = JobFolder(self._store.deck, row.id).attempt(row.attempt)
            status = folder.status() if row.attempt and row.state not in WAITING else None
            yield row, status and _metric_cost(figure, status.summary)
        yield from self._read(partial(_sort_value, figure), others)

    def _replaced(self, ids: Sequence[int]) -> Mapping[int, int]:
        return self._store.read(lambda store: store.successors(in_ids(ids)))


def _of_rows(values: JobMap[T], rows: Sequence[JobRow]) -> JobMap[T]:
    return JobMap((row.ref, values[row.ref]) for row in rows if row.ref in values)


def _all_of(job: Job) -> tuple[Values, ModelProducer | None]:
    row, usage = row_of(job, time.time()), job.usage
    used = {
        figures.RAM: job.peak.memory,
        figures.GPU_MEMORY: job.peak.gpu_memory,
        figures.GPU_TIME: usage.gpu_seconds or None,
        figures.IDLE_TIME: usage.idle_gpu_seconds if usage.gpu_seconds else None,
        figures.UTILIZATION: usage.gpu_utilization,
        figures.CORES: usage.cpu_cores,
        figures.RUN_TIME: row.time,
    }
    values = {
        **_named("param", job.params),
        **_named("best", {row.best.metric or "metric": row.best.value} if row.best else {}),
        **_named("final", row.metrics),
        **_named("score", row.scores),
        **{figure: value for figure, value in used.items() if value is not None},
    }
    return values, producer_of(job)


def _named(kind: str, values: Mapping[str, Any]) -> dict[Figure, Any]:
    return {Figure(kind, name): value for name, value in values.items()}


def _sort_value(figure: Figure, job: Job) -> Any:
    """Return what sorts a job, or for a score that is not its own, what finds its evaluations."""
    values, producer = _all_of(job)
    if figure.kind == "score" and job.kind != "eval":
        return producer
    mode = job.best.mode if job.best and job.best.metric == figure.name else None
    return _cost(figure, values.get(figure), mode)


def _metric_cost(figure: Figure, summary: RunSummary) -> _Cost:
    best = (
        summary.best if summary.best and (summary.best.metric or "metric") == figure.name else None
    )
    value = summary.metrics.get(figure.name) if figure.kind == "final" else best and best.value
    return _cost(figure, value, best.mode if best else None)


def _cost(figure: Figure, value: Any, mode: str | None = None) -> _Cost:
    """Return a key that puts the better value first. NaN has none.

    Most are bare numbers, which take no memory. A pair sorts after them: it is for a run that
    wants the figure to go the other way than is usual, and after those, for a word.
    """
    if value is None:
        return None
    try:
        number = value if isinstance(value, int) else float(value)  # YAML leaves 1e-4 as text
    except (TypeError, ValueError):
        return 2, as_word(value).casefold()
    if isinstance(number, float) and not math.isfinite(number):
        return None
    if figure.kind == "param":
        return number
    if figure.kind == "usage":
        return -number
    usual = usual_mode(figure.name) or ("max" if figure.kind == "score" else "min")
    cost = -number if (mode or usual) == "max" else number
    return cost if mode in (None, usual) else (1, cost)
