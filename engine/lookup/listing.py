"""Answers questions about jobs. Each value that a program gives is checked first."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING

from gpudeck.common.options import at_least, integer
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_ref import Ref, Refs
from gpudeck.engine.lookup.job_view import bare_row, job_view, live_row, remote_rows
from gpudeck.engine.lookup.other_logins import recent_on_other_logins
from gpudeck.engine.lookup.selection import JobFilter, JobFinder
from gpudeck.engine.lookup.sources import job_sources, looked_at
from gpudeck.engine.lookup.staleness import Staleness
from gpudeck.engine.model.arrays import leading_task, whole_array
from gpudeck.engine.model.having import ANYTHING, Having
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.state import STATES, outcome_of
from gpudeck.engine.store.queries import in_ids
from gpudeck.engine.targets.job_source import FoundJob

if TYPE_CHECKING:
    from gpudeck.common.secrets import Secrets
    from gpudeck.engine.lookup.accounts import Accounts
    from gpudeck.engine.lookup.attempt_files import AttemptFiles
    from gpudeck.engine.model.answer import Answer
    from gpudeck.engine.model.cluster import Node
    from gpudeck.engine.model.log import JobLog
    from gpudeck.engine.model.usage import Usage

States = str | Iterable[str] | None
COUNTS_AGE = 20.0  # seconds; a status bar asks for ever, and must not hurry a cluster


class Listing:
    """The part of `Deck` that reads jobs. `Deck` says what each method returns."""

    def __init__(self, context: DeckContext) -> None:
        self._folder, self._store, self._warn = context.folder, context.store, context.warn
        self.find = JobFinder(context.store, context.warn)

    def job(self, job: Ref) -> Job:
        found = self.find.one_or_array(job)
        if len(found) == 1:
            if found[0].record.ended_at and not found[0].record.spec.is_local:
                self.accounts.complete(found)
            return job_view(found[0], "close")
        rows = [bare_row(task) for task in found]
        whole, task = whole_array(rows), job_view(found[rows.index(leading_task(rows))], "close")
        summed = ("id", "remote_id", "state", "reason", "started_at", "ended_at")
        return task._replace(**{name: getattr(whole, name) for name in summed})

    def views(self, records: Iterable[Record]) -> list[Job]:
        """Build what is shown of these jobs of this deck."""
        staleness = Staleness()
        return [job_view(FoundJob(self._folder, record), staleness=staleness) for record in records]

    def jobs(
        self,
        jobs: Sequence[Refs],
        state: States = None,
        group: str | None = None,
        recent: bool = False,
        other_hosts: bool = False,
        since: float | None = None,
        having: Having = ANYTHING,
    ) -> Iterator[Job]:
        view = partial(job_view, staleness=Staleness())
        return map(view, self.found(jobs, state, group, recent, other_hosts, since, having))

    def found(
        self,
        jobs: Sequence[Refs],
        state: States = None,
        group: str | None = None,
        recent: bool = False,
        other_hosts: bool = False,
        since: float | None = None,
        having: Having = ANYTHING,
    ) -> Iterator[FoundJob]:
        """Yield each job that matches, with the place that it was found in."""
        where, elsewhere = self.find.select(jobs, state, group, recent, other_hosts, since, having)
        here = (FoundJob(self._folder, record) for record in self.find.each(where))
        return chain(here, elsewhere)

    def rows(
        self,
        jobs: Sequence[Refs],
        state: States,
        group: str | None,
        recent: bool,
        other_hosts: bool,
        since: float | None = None,
        having: Having = ANYTHING,
    ) -> list[JobRow]:
        where, elsewhere = self.find.select(jobs, state, group, recent, other_hosts, since, having)
        stored = self._store.read(lambda store: store.rows(where))
        staleness = Staleness()
        here = (staleness.marked(self._folder, live_row(self._folder, row)) for row in stored)
        return [*here, *remote_rows(elsewhere)]

    def chosen(
        self, jobs: Sequence[Refs], state: States, group: str | None, having: Having = ANYTHING
    ) -> list[JobRow]:
        rows = self.rows(jobs, state, group, False, False, having=having)
        more = remote_rows(self.find.on_other_logins(jobs, state, group, having))
        return list({row.ref: row for row in (*rows, *more)}.values())

    def counts(self, within: float, state: States, unmanaged: bool) -> dict[str, int]:
        states = JobFilter.of(state, None).states or STATES
        since = time.time() - api_values.parsed("within", api_values.seconds, within)
        counts = self._store.read(lambda store: store.counts(states, since))
        others = api_values.switch("unmanaged", unmanaged)
        for source in looked_at(self._folder, COUNTS_AGE) if others else ():
            for record in () if source.managed else source.records(ended_too=True):
                if record.state in states and (record.ended_at or time.time()) >= since:
                    counts[record.state] += 1
        for record in recent_on_other_logins(self._folder, since) if others else ():
            for word in {record.state, outcome_of(record.state, record.reason)} & counts.keys():
                counts[word] += 1
        return counts

    def stale(self, jobs: Sequence[Refs]) -> list[JobRow]:
        rows = [row for row in self.chosen(jobs, "done,pruned", None) if row.stale]
        replaced = self.successors([row.id for row in rows if not row.host]) if rows else {}
        return [row for row in rows if row.host or row.id not in replaced]

    def stale_sources(self) -> list[str]:
        return list(filter(None, (s.problem() for s in job_sources(self._folder).values())))

    def failures(self) -> list[int]:
        return self._store.read(lambda store: store.ids(store.failures()))

    def successors(self, ids: Iterable[int]) -> dict[int, int]:
        checked = api_values.parsed("ids", lambda ids: [*map(integer, api_values.words(ids))], ids)
        return self._store.read(lambda store: store.successors(in_ids(checked)))

    def limits(self) -> dict[str | None, int]:
        stored = self._store.read(lambda store: store.fact("limits", {}))
        return {group or None: gpus for group, gpus in stored.items()}

    def wait(self, jobs: Refs | None, timeout: float | None) -> list[JobRow]:
        from gpudeck.engine.lookup.waiting import wait_for

        timeout = api_values.optional("timeout", api_values.seconds, timeout)
        where, elsewhere = self.find.select(() if jobs is None else (jobs,))
        return wait_for(self._store, where, elsewhere, timeout, self._warn)

    def metrics(self, job: Ref) -> list[dict[str, float]]:
        found = self.find.one(job)
        if found.managed:
            return self._files.metrics(found.deck, found.record)
        from gpudeck.engine.lookup.outside_logs import metric_rows

        return metric_rows(found, "close" if self.find.patience.is_console else "whole")

    def answers(self, job: Ref) -> list[Answer]:
        found = self.find.one(job)
        mask = _secrets(found).mask
        answers = self._files.answers(found.deck, found.record)
        return [each._replace(prompt=mask(each.prompt), text=mask(each.text)) for each in answers]

    def usage(self, job: Ref, attempt: int | None) -> Usage:
        attempt, found = api_values.optional("attempt", at_least(0), attempt), self.find.one(job)
        return self._files.usage(found.deck, found.record, attempt)

    def node(self, job: Ref) -> Node | None:
        found = self.find.one(job)
        if found.source:
            found.source.measure(found.record)
        return self._files.node(found.deck, found.record)

    def attach(self, job: Ref, command: str | Sequence[str] | None) -> int:
        from gpudeck.engine.lookup.inside import attach

        given = api_values.optional("command", api_values.command, command or None) or ()
        words = ("/bin/sh", "-c", given) if isinstance(given, str) else given
        return attach(self.find.one(job), words)

    def secrets(self, job: Ref) -> Secrets:
        return _secrets(self.find.one(job))

    def log(self, job: Ref, attempt: int | None) -> JobLog | None:
        from gpudeck.engine.lookup.joined_log import JoinedLog
        from gpudeck.engine.lookup.log_file import LogFile

        attempt, found = api_values.optional("attempt", at_least(1), attempt), self.find.one(job)
        latest = len(found.record.attempts)
        if not 0 < (attempt or latest) <= latest:
            return None
        paths, secrets = found.log_paths(attempt or latest), _secrets(found).values
        if len(paths) > 1:
            return JoinedLog(paths, secrets)
        return LogFile(paths[0] if paths else "", secrets)

    @cached_property
    def accounts(self) -> Accounts:
        from gpudeck.engine.lookup.accounts import Accounts

        return Accounts()

    @cached_property
    def _files(self) -> AttemptFiles:
        from gpudeck.engine.lookup.attempt_files import AttemptFiles

        return AttemptFiles()


def _secrets(found: FoundJob) -> Secrets:
    from gpudeck.engine.jobs.masking import secrets_in_logs

    return secrets_in_logs(found.deck, found.record)
