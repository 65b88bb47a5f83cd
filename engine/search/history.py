"""Tells, from the jobs of one search, what is known and which trials are due."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpudeck.common.words import as_word
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.model.trial import UNDRAWN, Trial, Value

MOST_AT_ONCE = 100  # trials drawn for one transaction


class TrialJobs(NamedTuple):
    """Holds a trial's own job, and the jobs that follow it."""

    job: Record
    followers: list[Record]

    @property
    def trial(self) -> Trial:
        assert self.job.spec.experiment.trial
        return self.job.spec.experiment.trial

    @property
    def values(self) -> dict[str, Value] | None:
        """The values that it runs with, which an edit may have changed since they were drawn."""
        if (drawn := self.trial.values) is None:
            return None
        now = {name: self.job.spec.params.get(name, value) for name, (_, value) in drawn.items()}
        return {k: drawn[k] if drawn[k][1] == v else (as_word(v), v) for k, v in now.items()}

    def scorer(self, judge: str | None) -> Record | None:
        """Return the job that reports its score, unless that has been removed."""
        if judge is None:
            return self.job
        return next((each for each in self.followers if each.spec.sweep == judge), None)

    def is_open(self, judge: str | None) -> bool:
        """Say whether it has its values, and its score is on its way."""
        states = {each.state for each in (self.job, self.scorer(judge)) if each}
        return not self.job.spec.undrawn and bool(states & {"queued", *STARTED})


def by_trial(records: Iterable[Record]) -> list[TrialJobs]:
    """Group the jobs of a search by trial, in the order of the trials."""
    trials: dict[int, Record] = {}
    followers = defaultdict(list)
    for record in records:
        trial = record.spec.experiment.trial
        assert trial
        if trial.follower:
            followers[trial.number].append(record)
        else:
            trials[trial.number] = record
    return [TrialJobs(trials[number], followers[number]) for number in sorted(trials)]


def is_due(record: Record) -> bool:
    """Say whether a job waits for nothing but its values."""
    return record.state == "queued" and record.reason == UNDRAWN


def to_draw(trials: list[TrialJobs]) -> Iterator[TrialJobs]:
    """Yield the trials that should get their values now. The later, the more is known.

    With no limit, one trial is kept waiting, to take the next place that comes free.
    """
    due = [each for each in trials if is_due(each.job)]
    if not due:
        return
    search = due[0].trial
    under_way = [each for each in trials if each.is_open(search.judge)]
    if search.parallel:
        room = search.parallel - len(under_way)
    else:
        blind = sum(each.trial.is_blind for each in due)
        jobs = (job for each in under_way for job in (each.job, each.scorer(search.judge)))
        room = blind or not any(job and job.state == "queued" and job.ready for job in jobs)
    yield from due[: max(0, min(room, MOST_AT_ONCE))]
