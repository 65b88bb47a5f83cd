"""Finds the jobs that new ones wait for, and the files that those may yet create."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.lookup.job_ref import JobRef
from gpudeck.engine.lookup.selection import JobFinder
from gpudeck.engine.model.draft import Dependency
from gpudeck.engine.store.queries import UNFINISHED, in_ids
from gpudeck.engine.store.store import Store

_ANYWHERE = ""  # stands for the output of a job that may write anywhere


class Upstream:
    """Looks up the jobs that a submission waits for, once for all of its jobs.

    A set of outputs is an integer with a bit for each, so that a long chain's sets stay small.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._finder = JobFinder(store)
        self._found: dict[object, tuple[tuple[int, ...], tuple[str, ...]]] = {}
        self._batch: Sequence[Spec] = ()
        self._bits = {_ANYWHERE: 0}  # each output's place in a set
        # The outputs that a job, or one before it, has yet to write.
        self._stored: dict[int, int] = {}
        self._new: dict[int, int] = {}
        self._by_needs: dict[tuple[Dependency, ...], int] = {}

    def find(self, refs: tuple[str, ...], key: str) -> tuple[tuple[int, ...], tuple[str, ...]]:
        """Return the ids that the option `key` names in this deck, and the refs of other jobs."""
        if (refs, key) not in self._found:
            try:
                self._found[refs, key] = self._find(refs, must_succeed=key == "after")
            except UserError as error:
                raise UserError(f"{key}: {error}", key=key) from None
        return self._found[refs, key]

    def _find(
        self, refs: tuple[str, ...], *, must_succeed: bool
    ) -> tuple[tuple[int, ...], tuple[str, ...]]:
        here, outside = [], []
        for ref in map(JobRef.parse, refs):
            if (visitor := self._store.deck.visitor) and ref.ids and not ref.source:
                ref = JobRef.parse(f"{visitor}:{ref.text}")  # a bare id is of the user's own host
            own, elsewhere = self._finder.by_source([ref.text])
            here += own
            if not (elsewhere and (source := elsewhere[0].source)):
                continue
            if must_succeed and not source.knows_outcome:
                raise UserError(f"nothing tells whether {ref.text} succeeds. Use --after-any.")
            labels = [job.label for job in elsewhere] if ref.is_range else [ref.label]
            outside += [f"{source.name}:{label}" for label in labels]
        return tuple(self._finder.ids(here)), tuple(dict.fromkeys(outside))

    def may_write(
        self, needs: Sequence[Dependency], batch: Sequence[Spec]
    ) -> Callable[[str], bool]:
        """Return a test of whether these jobs, or ones before them, may yet create a path."""
        if batch is not self._batch:  # `~k` now stands for other jobs
            self._batch, self._new, self._by_needs = batch, {}, {}
        if (outputs := self._by_needs.get(key := tuple(needs))) is None:
            self._learn(jobs := {job for need in needs for job in need.jobs})
            outputs = self._by_needs[key] = self._union(jobs)

        def unwritten(output: str) -> bool:
            return output in self._bits and bool(outputs >> self._bits[output] & 1)

        def expected(path: str) -> bool:
            if unwritten(_ANYWHERE) and not os.path.exists(path):
                return True
            folders = (path[:end] for end, char in enumerate(f"{path}/") if end and char == "/")
            return any(map(unwritten, folders))

        return expected

    def _learn(self, jobs: set[int]) -> None:
        """Find the outputs of these jobs and of all before them, reading each job once."""
        specs: dict[int, Spec] = {}
        frontier = jobs
        while frontier := {job for job in frontier if job not in self._table(job)}:
            found = self._unfinished(frontier)
            specs |= found
            for job in frontier:
                self._table(job)[job] = 0
            frontier = {parent for spec in found.values() for parent in spec.parents}
        pending = [(job, False) for job in specs]
        unseen = set(specs)
        while pending:
            job, parents_known = pending.pop()
            if parents_known:
                self._table(job)[job] = self._own(specs[job]) | self._union(specs[job].parents)
            elif job in unseen:
                unseen.remove(job)
                pending.append((job, True))
                pending += [(parent, False) for parent in unseen.intersection(specs[job].parents)]

    def _unfinished(self, jobs: set[int]) -> dict[int, Spec]:
        specs = {job: self._batch[~job] for job in jobs if job < 0}
        if stored := jobs - specs.keys():
            where = f"{in_ids(stored)} AND +{UNFINISHED}"
            specs |= {r.id: r.spec for r in self._store.read(lambda store: store.records(where))}
        return specs

    def _own(self, spec: Spec) -> int:
        anywhere = 1 << self._bits[_ANYWHERE] if spec.backend is None else 0
        if not spec.options.output:
            return anywhere
        return anywhere | 1 << self._bits.setdefault(spec.options.output, len(self._bits))

    def _union(self, jobs: Iterable[int]) -> int:
        outputs = 0
        for job in jobs:
            outputs |= self._table(job)[job]
        return outputs

    def _table(self, job: int) -> dict[int, int]:
        return self._new if job < 0 else self._stored
