"""Follows the queue for a console: after the first look, it reads only what has changed."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from operator import attrgetter

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_view import bare_row, live_row, remote_rows
from gpudeck.engine.lookup.sieve import Sieve, every_id
from gpudeck.engine.lookup.sources import FRESH, found_in, job_sources, looked_at
from gpudeck.engine.lookup.staleness import WITH_A_RESULT, Staleness
from gpudeck.engine.model.having import Having
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.job_map import JobMap
from gpudeck.engine.model.packed_rows import PAGE, packed
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes.limits import usable_cpus
from gpudeck.engine.scheduling.forecast import ForecastJob, finish_time
from gpudeck.engine.settings.config_file import last_settings
from gpudeck.engine.snapshots.sources import RunSources
from gpudeck.engine.store.queries import Reader, in_ids, in_states
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import ANY_AGE, FoundJob
from gpudeck.engine.targets.local.inventory import stored_inventory

SLOW_INTERVAL = 3.0  # for other hosts, the daemon's health and the forecast
FORECAST_LIMIT = 2000
FIRST_WAITING = 200
MOST_JUDGED = 500  # results whose files are watched for changes

_Likeness = tuple[str | None, str | None]  # a group, and a sweep or else a name


class QueueWatch:
    """Keeps a row for every job, the queue's forecast finish, and any problem of the daemon's."""

    def __init__(self, store: Store, problem: Callable[[], str | None]) -> None:
        self.finish_time: float | None = None
        self.notice: str | None = None
        self._store, self._problem = store, problem
        self._rows: list[JobRow] = []  # by id
        self._started: dict[int, JobRow] = {}  # as stored, without their live progress
        self._elsewhere: list[JobRow] = []
        self._found_elsewhere: list[FoundJob] = []
        self._earlier: list[tuple[FoundJob, JobRow]] = []  # what `look_back` found
        self._sieve = Sieve(store)
        self._revision: int | None = None
        self._slow_at = 0.0
        self._sources = lru_cache(maxsize=2 * MOST_JUDGED)(RunSources.load)
        self._looked: list[object] | None = None  # the version of each source

    def recent(self) -> list[JobRow]:
        """Read enough for a first paint: the started, some waiting, and the last to end or fail."""
        rows = self._store.read(lambda store: store.rows(store.recent(FIRST_WAITING)))
        return [live_row(self._store.deck, row) for row in rows]

    def look(self) -> bool:
        """Ask the sources that are due, which may be slow. Say whether `poll` has news of them."""
        before = self._looked
        sources = looked_at(self._store.deck, FRESH if before is None else ANY_AGE)
        self._looked = [source.version() for source in sources]
        if changed := before != self._looked and any(self._looked):
            self._slow_at = 0.0
        return changed

    def look_back(self, seconds: float) -> None:
        """Have `poll` add what ended elsewhere within this time. A cluster's accounts are slow."""
        since, sources = time.time() - seconds, looked_at(self._store.deck, ANY_AGE)
        jobs = [job for source in sources for job in found_in(source, source.records_since(since))]
        ended = [job for job in jobs if job.record.ended_at]
        self._earlier, self._slow_at = list(zip(ended, remote_rows(ended), strict=True)), 0.0

    def poll(self) -> list[JobRow] | None:
        """Return every job's row, by id, or None if nothing has changed."""
        first = self._revision is None
        changed = self._store.read(self._read_changes)
        for job, stored in self._started.items():
            if (row := live_row(self._store.deck, stored)) != self._rows[at := self._place(job)]:
                self._rows[at], changed = row, True
        if time.monotonic() >= self._slow_at:
            self._slow_at = time.monotonic() + SLOW_INTERVAL
            changed = self._poll_slow_sources(first) or changed
            changed = self._mark_stale() or changed
        return self._rows + self._elsewhere if changed or first else None

    def passing(self, where: str) -> Mapping[str, bool]:
        """Find the jobs that pass a test, by ref. One other thread than `poll`'s may call."""
        having, ids = Having.of(None, where), self._store.read(every_id)
        ids, elsewhere = self._sieve.passing(having, ids, self._found_elsewhere)
        refs = chain(map(str, ids), (bare_row(job).ref for job in elsewhere))
        return JobMap((ref, True) for ref in refs)

    def found(self, rows: Sequence[JobRow]) -> dict[str, FoundJob]:
        """Return the jobs of these rows that still exist, by ref. Any thread may call this."""
        here = in_ids(row.id for row in rows if not row.host)
        records = self._store.read(lambda store: store.records(here))
        found = {str(record.id): FoundJob(self._store.deck, record) for record in records}
        if wanted := {(row.host, row.id) for row in rows if row.host}:
            others = (job for job in self._found_elsewhere if (job.host, job.record.id) in wanted)
            found.update((bare_row(job).ref, job) for job in others)
        return found

    def _read_changes(self, store: Reader) -> bool:
        if (revision := store.revision) == self._revision:
            return False
        if self._revision is None:
            self._rows = list(packed(store.each_row()))
        else:
            if store.fact("removed_at", 0) > self._revision:
                kept = JobMap((str(job), True) for job in store.each_id())
                self._rows = [row for row in self._rows if row.ref in kept]
            changed = store.ids_changed_since(self._revision)
            rows = store.each_row(in_ids(changed))
            for row in packed(rows) if len(changed) >= PAGE else rows:
                at = self._place(row.id)
                is_known = at < len(self._rows) and self._rows[at].id == row.id
                self._rows[at : at + is_known] = [row]
        self._started = {row.id: row for row in store.each_row(in_states(STARTED))}
        self._revision = revision
        return True

    def _place(self, job: int) -> int:
        """Return where a job's row is, or belongs."""
        return bisect_left(self._rows, job, key=attrgetter("id"))

    def _mark_stale(self) -> bool:
        """Look at the files of the newest results, and say whether any mark has changed."""
        deck, staleness, changed = self._store.deck, Staleness(self._sources), False
        results = (row for row in reversed(self._rows) if row.state in WITH_A_RESULT)
        for row in list(islice(results, MOST_JUDGED)):
            if (marked := staleness.marked(deck, row)) is not row:
                self._rows[self._place(row.id)], changed = marked, True
        return changed

    def _poll_slow_sources(self, first: bool) -> bool:
        """Refresh the notice, the forecast and other hosts' jobs. Say whether those changed."""
        deck = self._store.deck
        active = self._store.read(lambda store: store.count(in_states(STARTED | {"queued"})))
        if active:
            with suppress(UserError):
                wake.ensure_daemon(deck, unless_stopped=not first)
        sources = job_sources(deck).values()
        problems = (self._problem(), *(source.problem() for source in sources))
        self.notice = next(filter(None, problems), None)
        self.finish_time = (
            self._store.read(self._forecast) if 0 < active <= FORECAST_LIMIT else None
        )
        jobs = [job for s in sources for job in found_in(s, s.records(ended_too=False))]
        rows = remote_rows(jobs)
        listed = {row.ref for row in rows}
        earlier = [(job, row) for job, row in self._earlier if row.ref not in listed]
        self._found_elsewhere = [*jobs, *(job for job, _ in earlier)]
        known, self._elsewhere = self._elsewhere, [*rows, *(row for _, row in earlier)]
        return known != self._elsewhere

    def _forecast(self, store: Reader) -> float | None:
        deck, now = self._store.deck, time.time()
        started, queued = store.records(in_states(STARTED)), store.records("state = 'queued'")
        lengths: dict[_Likeness, list[float]] = {_likeness(r): [] for r in (*started, *queued)}
        for row in self._rows:
            alike = lengths.get((row.group, row.sweep or row.name))
            if alike is not None and row.state == "done" and row.started_at and row.ended_at:
                alike.append(row.ended_at - row.started_at)
        inventory = stored_inventory(store, however_old=True)
        slots = inventory.slots if inventory else ()
        largest = max((slot.total or 0 for slot in slots), default=0)

        def work(record: Record, seconds: float | None) -> ForecastJob:
            options = record.spec.options
            share = options.gpu_memory / largest if options.gpu_memory and largest else 1
            gpus = (options.gpus or 0) * (share if options.gpus == 1 else 1)
            return ForecastJob(record.id, gpus, seconds, record.spec.parents)

        def typical(record: Record) -> float | None:
            known = sorted(lengths[_likeness(record)])
            return known[len(known) // 2] if known else record.spec.options.time or None

        running = []
        for record in started:
            status = AttemptFolder.latest(deck, record).status() or Status(now)
            left, elapsed = status.seconds_left(record, now), now - record.attempt.started_at
            if record.state == "paused":
                return None
            if left is not None:
                lengths[_likeness(record)].append(elapsed + left)
            elif (usual := typical(record)) and usual > elapsed:
                left = usual - elapsed
            running.append(work(record, left))
        if any(job.seconds is None for job in running):
            return None
        queued.sort(key=lambda r: (not r.ready, -r.spec.options.priority if r.ready else 0, r.id))
        settings = last_settings(deck)
        usable = sum(settings.gpus is None or slot.named_by(settings.gpus) for slot in slots)
        gpus = min(usable, store.fact("limits", {}).get("", usable))
        queue = [work(record, typical(record)) for record in queued]
        return finish_time(running, queue, gpus, settings.cpu_job_limit(usable_cpus()), now)


def _likeness(record: Record) -> _Likeness:
    """Return what jobs share if they are alike enough for one's length to predict another's."""
    return record.spec.options.group, record.spec.sweep or record.spec.options.name
