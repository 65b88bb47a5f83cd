"""Finds the jobs that a user names: by id, range, name, sweep, glob or `host:id`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import text
from gpudeck.engine.jobs import api_values, transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_ref import JobRef, Ref, Refs, flatten_refs
from gpudeck.engine.lookup.job_view import bare_row
from gpudeck.engine.lookup.other_logins import of_newest_host, on_other_logins
from gpudeck.engine.lookup.sources import Patience, found_in, job_sources, looked_at
from gpudeck.engine.model.arrays import leading_task
from gpudeck.engine.model.having import ANYTHING, Having
from gpudeck.engine.model.state import STATES, State
from gpudeck.engine.store.queries import Reader, in_ids, in_states
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import FoundJob

if TYPE_CHECKING:
    from gpudeck.engine.lookup.sieve import Sieve

_PAGE = 200  # records read at once


class JobFilter(NamedTuple):
    """Selects jobs by their state and group."""

    states: tuple[State, ...] = ()
    group: str | None = None  # a name or a glob

    @classmethod
    def of(cls, state: str | Iterable[str] | None, group: str | None) -> "JobFilter":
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


class JobFinder:
    """Finds the jobs that refs name, in this deck's store and in other sources."""

    def __init__(self, store: Store, warn: Callable[[str], None] = lambda message: None) -> None:
        self._store, self._warn = store, warn
        self.patience = Patience()

    @cached_property
    def _sieve(self) -> "Sieve":
        from gpudeck.engine.lookup.sieve import Sieve

        return Sieve(self._store, self._warn)

    def by_source(self, jobs: Sequence[Refs]) -> tuple[list[JobRef], list[FoundJob]]:
        """Return the refs that are for this deck, and the jobs that the others name."""
        deck, refs = self._store.deck, [JobRef.parse(job) for job in flatten_refs(jobs)]
        sources = job_sources(deck) if any(ref.source for ref in refs) else {}
        here, elsewhere = [], []
        for name in sources.keys() & {ref.source or "" for ref in refs if ref.ids}:
            labels = [r.label for r in refs if r.source == name and r.ids and not r.is_range]
            sources[name].look(self.patience.max_age, labels)
        for ref in refs:
            if ref.ids and (source := sources.get(ref.source or "")):
                between = source.records_between(*ref.ids) if ref.is_range else None
                if not (records := between or source.records_named(ref.label)):
                    raise UserError(source.problem() or f"There is no job {ref.text}.")
                elsewhere += found_in(source, records)
            elif named := self._named_elsewhere(ref):
                elsewhere += named
            else:
                here.append(ref.without_source() if ref.source == deck.host else ref)
        return here, elsewhere

    def select(
        self,
        jobs: Sequence[Refs],
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        recent: bool = False,
        other_hosts: bool = False,
        since: float | None = None,
        having: Having = ANYTHING,
    ) -> tuple[str, list[FoundJob]]:
        """Return SQL for the chosen jobs of this host, and the chosen jobs of other sources.

        `since` is a time. Jobs that had ended by then are left out, and sources look that far back.
        """
        only, recent = JobFilter.of(state, group), api_values.switch("recent", recent)
        refs, elsewhere = self.by_source(jobs)
        if api_values.switch("other_hosts", other_hosts) and not jobs:
            for source in looked_at(self._store.deck, self.patience.max_age):
                if since is None:
                    elsewhere += found_in(
                        source, source.records(ended_too=not recent or bool(having))
                    )
                else:
                    elsewhere += found_in(source, source.records_since(since))
        elsewhere = [job for job in elsewhere if only.matches(job.record)]
        if having:
            ids, elsewhere = self._having(
                having, None if jobs and not refs else refs, only, elsewhere
            )
            where = in_ids(ids)
        elif jobs and not refs:
            where = "0"
        elif refs or only != JobFilter():
            where = in_ids(self._store.read(lambda store: select_ids(store, refs, only)))
        else:
            where = self._store.read(Reader.recent) if recent else "1"
        if since is not None:
            where = f"({where}) AND (ended_at IS NULL OR ended_at > {float(since)})"
        return where, elsewhere

    def _having(
        self, having: Having, refs: list[JobRef] | None, only: JobFilter, elsewhere: list[FoundJob]
    ) -> tuple[Sequence[int], list[FoundJob]]:
        """Return the jobs that pass. A name means the newest of them, so all of it are tested."""
        pick = partial(select_ids, refs=refs or (), only=only)
        named = [] if refs is None else self._store.read(partial(pick, newest_only=False))
        ids, elsewhere = self._sieve.passing(having, named, elsewhere)
        if having.tags and not (ids or elsewhere):
            self._sieve.warn_of_unused(having.tags)
        return self._store.read(partial(pick, among=set(ids))) if refs else ids, elsewhere

    def on_other_logins(
        self,
        jobs: Sequence[Refs],
        state: str | Iterable[str] | None,
        group: str | None,
        having: Having = ANYTHING,
    ) -> list[FoundJob]:
        """Return other login nodes' cluster jobs that a glob names, or with no refs, all."""
        deck, only = self._store.deck, JobFilter.of(state, group)
        # Their stored states may be out of date, so those are tested last.
        pick = partial(select_ids, only=only._replace(states=()))
        globs = [
            JobRef(ref) for ref in flatten_refs(jobs) if isinstance(ref, str) and _is_glob(ref)
        ]
        choices = [[ref] for ref in globs] if jobs else [[]]
        found = (job for refs in choices for job in on_other_logins(deck, partial(pick, refs=refs)))
        jobs_there = [job for job in found if only.matches(job.record)]
        if having and jobs_there:
            return self._sieve.passing(having, (), jobs_there, quiet=True)[1]
        return jobs_there

    def _named_elsewhere(self, ref: JobRef) -> list[FoundJob]:
        """Return the cluster jobs of other login nodes for a name that no job here has."""
        known = "name = ?1 OR sweep = ?1 OR name GLOB ?1", _storable(ref.text)
        if ref.ids or self._store.read(lambda store: store.any(*known)):
            return []
        found = on_other_logins(self._store.deck, partial(select_ids, refs=[ref]))
        return found if _is_glob(ref.text) else of_newest_host(found)

    def each(self, where: str) -> Iterator[Record]:
        """Read this host's jobs a few at a time, holding no transaction open in between."""
        ids = self._store.read(lambda store: store.ids(where))
        for start in range(0, len(ids), _PAGE):
            page = in_ids(ids[start : start + _PAGE])
            yield from self._store.read(partial(Reader.records, where=page))

    def ids(self, refs: Sequence[JobRef]) -> list[int]:
        return self._store.read(lambda store: select_ids(store, refs)) if refs else []

    def own_ids(self, jobs: Sequence[Refs]) -> list[int]:
        """Return the ids of the named jobs, or raise if one is not in this deck."""
        refs, elsewhere = self.by_source(jobs)
        if elsewhere and (source := elsewhere[0].source):
            can = "cancelled, held or released" if source.actions else "cancelled"
            name = elsewhere[0].name
            raise UserError(f"{name} can only be {can} from here. {source.where_to_change}")
        return self.ids(refs)

    def own(self, jobs: Sequence[Refs]) -> list[Record]:
        """Return the records of the named jobs, or raise if one is not in this deck."""
        where = in_ids(self.own_ids(jobs))
        return self._store.read(lambda store: store.records(where))

    def one(self, job: Ref) -> FoundJob:
        """Return the job that a ref names, or an array's leading task. Raise if there is none."""
        found = self.one_or_array(job)
        if len(found) == 1:
            return found[0]
        rows = [bare_row(task) for task in found]
        return found[rows.index(leading_task(rows))]

    def one_or_array(self, job: Ref) -> list[FoundJob]:
        """Return the job or the array's tasks that a ref names, or raise if it names no one job."""
        where, found = self.select([job])
        if found and not (found[0].managed or JobRef.parse(job).is_range):
            return found
        found += [
            FoundJob(self._store.deck, r) for r in self._store.read(lambda s: s.records(where))
        ]
        if len(found) != 1:
            ids = transitions.job_list([job.record.id for job in found])
            raise UserError(f"'{job}' names {ids or 'no job'}. Name one job.")
        return found


def select_ids(
    store: Reader,
    refs: Sequence[JobRef],
    only: JobFilter | None = None,
    *,
    newest_only: bool = True,
    among: set[int] | None = None,
) -> list[int]:
    """Return the ids that the refs name and that pass the filter; with no refs, all that pass.

    A ref that names no job at all is an error. With `among`, a ref names only those jobs.
    """
    where, args = (only or JobFilter()).sql()
    if not refs:
        return store.ids(where, *args)
    found: set[int] = set()
    for parsed in refs:
        ref = _storable(parsed.text)
        values: tuple[object, ...] = (ref,)
        named = store.ids("name = ?", ref)
        # A name that a job and a sweep share means the newer of the two.
        by_name = bool(named) and not store.any(
            "id > ? AND sweep = ? AND name != ?", named[-1], ref, ref
        )
        if parsed.ids and not parsed.source and not (parsed.is_range and by_name):
            test, values, by_name = "id BETWEEN ? AND ?", parsed.ids, False
        elif by_name:
            test = "name = ?"
        elif store.any("sweep = ?", ref):
            points = store.select("id, name, grp", f"sweep = ? AND {where}", ref, *args)
            points = [point for point in points if among is None or point[0] in among]
            if not newest_only:
                found.update(job for job, _, _ in points)
            # As with a name: the newest sweep of that name, and the newest job of each point.
            found.update({name: job for job, name, grp in points if grp == points[-1][2]}.values())
            continue
        else:
            test = "name GLOB ?"
        if not store.any(test, *values):
            raise _no_job(store, parsed)
        ids = store.ids(f"{test} AND {where}", *values, *args)
        ids = ids if among is None else [job for job in ids if job in among]
        found.update(ids[-1:] if by_name and newest_only else ids)
    return sorted(found)


def _is_glob(word: str) -> bool:
    return any(sign in word for sign in "*?[")


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _no_job(store: Reader, parsed: JobRef) -> UserError:
    ref = _storable(parsed.text)
    if parsed.ids and not parsed.source:
        return UserError(f"There is no job {ref}. `gpudeck ls` lists them.")
    hint = suggest(ref, {name for (name,) in store.select("name")})
    hint = hint if hint.endswith("?") else " `gpudeck ls` lists them."
    return UserError(f"No job is named '{ref}'.{hint}")
