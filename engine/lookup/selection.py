"""Finds the jobs that a user names: by id, range, name, sweep, glob or `host:id`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import text
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import api_values, transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.other_hosts import Located, jobs_between, jobs_elsewhere
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.state import STATES, State
from gpudeck.engine.store.queries import Reader, in_ids, in_states
from gpudeck.engine.store.store import Store

_IDS = re.compile(r"#?(\d{1,15})(?:-(\d{1,15}))?")
_PAGE = 200  # records read at once

Ref = int | str | Job | JobRow
Refs = Ref | Iterable[Ref]


class Filter(NamedTuple):
    states: tuple[State, ...] = ()
    group: str | None = None  # a name or a glob

    @classmethod
    def of(cls, state: str | Iterable[str] | None, group: str | None) -> "Filter":
        entries = api_values.optional("state", api_values.words, state) or ()
        names = [name.strip().lower() for entry in entries for name in entry.split(",")]
        group = api_values.optional("group", text, group)
        for name in names:
            if name not in STATES:
                raise UserError(f"There is no state '{name}'.{suggest(name, STATES)}")
        return cls(tuple(state for state in STATES if state in names), group)

    def sql(self) -> tuple[str, tuple[str, ...]]:
        where = in_states(self.states) if self.states else "1"
        if self.group is None:
            return where, ()
        return f"{where} AND (grp = ? OR grp GLOB ?)", (_storable(self.group),) * 2

    def matches(self, record: Record) -> bool:
        from fnmatch import fnmatchcase

        group = record.spec.options.group
        in_group = self.group in (None, group) or fnmatchcase(group or "", self.group or "")
        return in_group and (not self.states or record.state in self.states)


class Finder:
    def __init__(self, store: Store) -> None:
        self._store = store

    def by_host(self, jobs: Sequence[Refs]) -> tuple[list[str], list[Located]]:
        return _split_by_host(self._store.deck, _flatten(jobs))

    def select(
        self,
        jobs: Sequence[Refs],
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        recent: bool = False,
        other_hosts: bool = False,
    ) -> tuple[str, list[Located]]:
        """SQL for this host's jobs, and the jobs of other hosts."""
        only, recent = Filter.of(state, group), api_values.switch("recent", recent)
        refs, elsewhere = self.by_host(jobs)
        if api_values.switch("other_hosts", other_hosts) and not jobs:
            elsewhere = jobs_elsewhere(self._store.deck, ended_too=not recent)
        if jobs and not refs:
            where = "0"
        elif refs or only != Filter():
            where = in_ids(self._store.read(lambda store: select_ids(store, refs, only)))
        else:
            where = self._store.read(Reader.recent) if recent else "1"
        return where, [job for job in elsewhere if only.matches(job.record)]

    def each(self, where: str) -> Iterator[Record]:
        """Read this host's jobs a few at a time, holding no transaction open in between."""
        ids = self._store.read(lambda store: store.ids(where))
        for start in range(0, len(ids), _PAGE):
            page = in_ids(ids[start : start + _PAGE])
            yield from self._store.read(partial(Reader.records, where=page))

    def ids(self, refs: Sequence[str]) -> list[int]:
        return self._store.read(lambda store: select_ids(store, refs)) if refs else []

    def own_ids(self, jobs: Sequence[Refs]) -> list[int]:
        refs, elsewhere = self.by_host(jobs)
        if elsewhere:
            host = elsewhere[0].deck.host
            where = "Use scontrol." if host == "slurm" else "Log in there."
            raise UserError(f"A job of {host} can only be cancelled from here. {where}")
        return self.ids(refs)

    def own(self, jobs: Sequence[Refs]) -> list[Record]:
        where = in_ids(self.own_ids(jobs))
        return self._store.read(lambda store: store.records(where))

    def one(self, job: Ref) -> Located:
        where, found = self.select([job])
        found += [
            Located(self._store.deck, r) for r in self._store.read(lambda s: s.records(where))
        ]
        if len(found) != 1:
            ids = transitions.job_list([job.record.id for job in found])
            raise UserError(f"'{job}' names {ids or 'no job'}. Name one job.")
        return found[0]


def select_ids(store: Reader, refs: Sequence[str], only: Filter | None = None) -> list[int]:
    """With no refs, all that pass the filter. A ref that names no job at all is an error."""
    where, args = (only or Filter()).sql()
    if not refs:
        return store.ids(where, *args)
    found: set[int] = set()
    for ref in map(_storable, refs):
        values: tuple[object, ...] = (ref,)
        by_name = store.any("name = ?", ref)
        if (span := _IDS.fullmatch(ref)) and not (span[2] and by_name):
            test, values, by_name = "id BETWEEN ? AND ?", _bounds(span), False
        elif by_name:
            test = "name = ?"
        elif store.any("sweep = ?", ref):
            points = store.select("id, name, grp", f"sweep = ? AND {where}", ref, *args)
            # As with a name: the newest sweep of that name, and the newest job of each point.
            found.update({name: job for job, name, grp in points if grp == points[-1][2]}.values())
            continue
        else:
            test = "name GLOB ?"
        if not store.any(test, *values):
            raise _no_job(store, ref)
        ids = store.ids(f"{test} AND {where}", *values, *args)
        found.update(ids[-1:] if by_name else ids)
    return sorted(found)


def plain_ids(jobs: Iterable[Refs]) -> set[int]:
    """The ids that are written out, as against the jobs that a range, name or query found."""
    spans = (_IDS.fullmatch(ref) for ref in _flatten(jobs, found=False))
    return {int(span[1]) for span in spans if span and not span[2]}


def _split_by_host(deck: DeckFolder, refs: Iterable[str]) -> tuple[list[str], list[Located]]:
    here, elsewhere = [], []
    for ref in refs:
        host, _, rest = ref.rpartition(":")
        span = _IDS.fullmatch(rest)
        other = next((d for d in deck.neighbours() if d.host == host), None) if host else None
        if span and other:
            if not (jobs := jobs_between(other, *_bounds(span))):
                raise UserError(f"There is no job {ref}.")
            elsewhere += jobs
        else:
            here.append(rest if span and host == deck.host else ref)
    return here, elsewhere


def listed(jobs: Iterable[object], depth: int = 0) -> list[Ref]:
    """Flatten the jobs that a program named, so that they can be read more than once."""
    refs: list[Ref] = []
    for job in jobs:
        if isinstance(job, Job | JobRow):
            refs.append(job)
        elif isinstance(job, Iterable) and not _is_one(job) and depth < 10:
            refs += listed(job, depth + 1)
        else:
            refs.append(api_values.parsed("job", text, job))
    return refs


def _is_one(job: object) -> bool:
    whole = isinstance(job, str | bytes | bytearray | Mapping)
    return whole or getattr(job, "shape", None) == ()


def _flatten(jobs: Iterable[Refs], *, found: bool = True) -> list[str]:
    refs = (job for job in listed(jobs) if found or isinstance(job, str))
    return [job.ref if isinstance(job, Job | JobRow) else str(job) for job in refs]


def _bounds(span: re.Match[str]) -> tuple[int, int]:
    first, last = int(span[1]), int(span[2] or span[1])
    return min(first, last), max(first, last)


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _no_job(store: Reader, ref: str) -> UserError:
    if _IDS.fullmatch(ref):
        return UserError(f"There is no job {ref}. `gpudeck ls` lists them.")
    hint = suggest(ref, {name for (name,) in store.select("name")})
    hint = hint if hint.endswith("?") else " `gpudeck ls` lists them."
    return UserError(f"No job is named '{ref}'.{hint}")
