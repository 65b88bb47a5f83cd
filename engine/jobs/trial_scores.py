"""Reads the score that an ended job gives to its trial."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.model.state import outcome_of
from gpudeck.engine.readers.metrics.best import Select, best_among, parse_select
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.readers.summary.history import read_series


class Score(NamedTuple):
    """Holds a run's best value of a metric, and whether its "min" or "max" wins."""

    value: float
    mode: str

    @property
    def cost(self) -> float:
        """The value, signed so that lower is better."""
        return -self.value if self.mode == "max" else self.value


def select_of(scorer: Record) -> str | None:
    """Return the metric that a job is to score its trial by. An edit may have changed its own."""
    trial = scorer.spec.experiment.trial
    return scorer.spec.options.select or (trial.select if trial and trial.follower else None)


def score_of(deck: DeckFolder, record: Record, select: str | None) -> Score | None:
    """Return a job's best by this choice, by default its own, or else its least training loss."""
    summary, wanted = summary_of(deck, record), parse_select(select or "")
    own = summary.best if summary.best and summary.best.metric else None
    names = [*summary.metrics, *summary.stepless, *([str(own.metric)] if own else [])]
    if own and not wanted:
        wanted = Select(str(own.metric), own.mode or "min")
    metric, mode = wanted or Select("loss", "min")
    if (name := find_name(metric, names)) is None:
        return None
    if not (own and (own.metric, own.mode or "min") == (name, mode)):
        folder = JobFolder(deck, record.id)
        paths = [folder.attempt(attempt.number).file("metrics") for attempt in record.attempts]
        stepless = summary.stepless.get(name, [summary.metrics.get(name, float("nan"))])
        own = best_among(name, mode, read_series(paths, name.__eq__).get(name, {}), stepless)
    return own and Score(own.value, mode)


def summary_of(deck: DeckFolder, record: Record) -> RunSummary:
    status = AttemptFolder.latest(deck, record).status()
    return status.summary if status else RunSummary()


def judged_costs(
    deck: DeckFolder, runs: Mapping[int, Record], awaited: Iterable[int]
) -> dict[int, float]:
    """Return the cost of each of these trials that one of the awaited jobs has scored.

    Raise if they are trials that other jobs score, and none has.
    """
    trials = {
        (trial.search, trial.number): job
        for job, run in runs.items()
        if (trial := run.spec.experiment.trial) and trial.judge not in (None, run.spec.sweep)
    }
    judges = {}
    for stored in filter(None, (JobFolder(deck, job).read() for job in awaited if trials)):
        trial = stored.spec.experiment.trial
        if trial and trial.judge == stored.spec.sweep and (trial.search, trial.number) in trials:
            judges[trials[trial.search, trial.number]] = replay(deck, stored)
    select = select_of(judges[max(judges)]) if judges else None  # one metric for all
    costs = {
        job: score.cost
        for job, judge in judges.items()
        if outcome_of(judge.state, judge.reason) == "done"
        if (score := score_of(deck, judge, select))
    }
    if trials and not costs:
        raise UserError("No trial has a score, so none is the best. Check the search's `select`.")
    return costs
