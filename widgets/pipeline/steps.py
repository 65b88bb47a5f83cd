"""Turns jobs and what they wait for into the steps of a pipeline, in the order that they run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import WAITING, State, outcome_of
from gpudeck.engine.model.wait import Wait

Key = str | tuple[str | None, str]  # a job's ref, or a group and a sweep in it

_DEEPEST = 8  # cells of indentation, beyond which a long chain runs straight down
_MODES = {"done": "", "ended": "end of ", "best": "best of "}
# A sweep is in the first of these states that any of its points is in.
_TELLING: tuple[State, ...] = ("running", "paused", "queued", "held", "blocked", "failed", "lost")


class Step(NamedTuple):
    """Stands for one job, or for all the points of a sweep."""

    key: Key
    name: str
    jobs: Sequence[JobRow]
    branch: str = ""  # the lines that join it to the last step that it waits for
    trunk: str = ""  # those that pass its points

    def points(self) -> list[Step]:
        return [Step(job.ref, job.name, [job], self.trunk) for job in self.jobs]

    @property
    def is_sweep(self) -> bool:
        return not isinstance(self.key, str)

    @property
    def counts(self) -> Counter[State]:
        return Counter(job.state for job in self.jobs)

    @property
    def state(self) -> State:
        counts = self.counts
        return next((s for s in (*_TELLING, "done") if s in counts), self.jobs[0].state)


class Pipeline:
    """Holds the steps of some jobs, and of those elsewhere that they wait for."""

    def __init__(self, rows: Iterable[JobRow], waits: Mapping[str, Sequence[Wait]]) -> None:
        self._waits, self._rows = waits, {row.ref: row for row in rows}
        members = defaultdict[Key, list[JobRow]](list)
        for row in self._rows.values():
            members[_key(row)].append(row)
        self._members = dict(members)
        self._parents = {key: self._parent_keys(jobs) - {key} for key, jobs in members.items()}
        self.steps = self._as_a_tree()

    def waits_for(self, jobs: Sequence[JobRow]) -> list[str]:
        """Name what these jobs wait or waited for, such as `prepare` and `best of sft`."""
        found = defaultdict[tuple[str, Key], set[str]](set)
        for mode, refs in self._waits_of(jobs):
            for ref in refs:
                if row := self._rows.get(ref):
                    found[mode, _key(row)].add(ref)
                elif not ref.isdecimal():  # one of ours that is gone holds nothing back
                    found[mode, ref].add(ref)
        return [_MODES[mode] + self._name(key, refs) for (mode, key), refs in found.items()]

    def needed_by(self, jobs: Sequence[JobRow]) -> list[str]:
        """Name the steps that wait or waited for any of these jobs."""
        refs, own = {job.ref for job in jobs}, _key(jobs[0])
        later = (step for step in self.steps if own in self._parents[step.key])
        return [
            step.name
            for step in later
            if any(not refs.isdisjoint(wait.refs) for wait in self._waits_of(step.jobs))
        ]

    def culprit(self, jobs: Sequence[JobRow]) -> JobRow | None:
        """Find the job whose end has blocked one of these, however far up it is."""
        pending, seen = [job for job in reversed(jobs) if job.state == "blocked"], set[int]()
        while pending:
            for wait in self._waits.get(pending.pop().ref, ()):
                if id(wait) in seen:
                    continue
                seen.add(id(wait))
                for parent in self._obstacles(wait):
                    if parent.state != "blocked":
                        return parent
                    pending.append(parent)
        return None

    def _obstacles(self, wait: Wait) -> list[JobRow]:
        """List those of a wait's jobs that keep it from ever being met."""
        rows = [self._rows[ref] for ref in wait.refs if ref in self._rows]
        hopeful = ("done", "running", "paused", *(WAITING - {"blocked"}))
        bad = [row for row in rows if outcome_of(row.state, row.reason) not in hopeful]
        if wait.mode == "ended":
            return [row for row in bad if row.state == "blocked"]
        return bad if wait.mode == "done" or len(bad) == len(rows) else []

    def _waits_of(self, jobs: Iterable[JobRow]) -> Iterable[Wait]:
        """List what these jobs wait for, once each. The points of a sweep often share it all."""
        distinct = {id(waits): waits for job in jobs if (waits := self._waits.get(job.ref))}
        return dict.fromkeys(wait for waits in distinct.values() for wait in waits)

    def _parent_keys(self, jobs: Sequence[JobRow]) -> set[Key]:
        refs = (ref for wait in self._waits_of(jobs) for ref in wait.refs)
        return {_key(self._rows[ref]) for ref in refs if ref in self._rows}

    def _name(self, key: Key, refs: set[str]) -> str:
        if isinstance(key, str):
            return self._rows[key].name if key in self._rows else key
        if len(refs) == len(self._members[key]):
            return key[1]
        return self._rows[next(iter(refs))].name if len(refs) == 1 else f"{len(refs)} of {key[1]}"

    def _as_a_tree(self) -> list[Step]:
        """List each step after all that it waits for, and under the last of those."""
        left = {key: len(parents) for key, parents in self._parents.items()}
        children = defaultdict[Key, list[Key]](list)
        for key, parents in self._parents.items():
            for parent in parents:
                children[parent].append(key)
        pending = [(key, "", "") for key in reversed(left) if not left[key]]
        steps = []
        while left:
            # Two sweeps may wait for each other, though no two of their points do.
            key, branch, trunk = pending.pop() if pending else (next(iter(left)), "", "")
            del left[key]
            jobs = self._members[key]
            ready = []
            for child in (child for child in children[key] if child in left):
                left[child] -= 1
                ready += [] if left[child] else [child]
            name = jobs[0].name if isinstance(key, str) else key[1]
            steps.append(Step(key, name, jobs, branch, trunk + ("│ " if ready else "  ")))
            stem = trunk[-_DEEPEST:]
            pending += [(child, f"{stem}└ ", f"{stem}  ") for child in ready[-1:]]
            pending += [(child, f"{stem}├ ", f"{stem}│ ") for child in reversed(ready[:-1])]
        return steps


def _key(row: JobRow) -> Key:
    return (row.group, row.sweep) if row.sweep else row.ref
