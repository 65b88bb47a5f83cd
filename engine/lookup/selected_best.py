"""Finds a run's best by the metric that a report asks for, which need not be its own."""

from __future__ import annotations

from functools import lru_cache

from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.lookup.outside_logs import metric_rows
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.run import Best
from gpudeck.engine.readers.metrics.best import Select, best_among
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.readers.summary.history import read_points, read_series
from gpudeck.engine.targets.job_source import FoundJob


def best_by(select: Select, job: Job, found: FoundJob) -> Best | None:
    """Return the best that the job would have if it had been queued with this choice."""
    own = job.best if job.best and job.best.metric else None
    name = find_name(select.metric, [*job.metrics, *([str(own.metric)] if own else [])])
    if own and (own.metric, own.mode) == (name, select.mode):
        return own
    folder = JobFolder(found.deck, found.record.id)
    attempts = [folder.attempt(attempt.number) for attempt in job.attempts]
    paths = [attempt.file("metrics") for attempt in attempts]
    if name:
        series = {name: read_points(paths, name)}
    else:
        series = read_series(paths, lambda each: _may_mean(select.metric, each))
    for row in () if found.managed else metric_rows(found, "whole"):
        for each in row.keys() - {"step"}:
            series.setdefault(each, {})[int(row["step"])] = row[each]
    if (name := name or find_name(select.metric, series)) is None:
        return None
    if best := best_among(name, select.mode, series.get(name, {}), ()):
        return best
    summaries = (status.summary for attempt in attempts if (status := attempt.status()))
    stepless = [value for summary in summaries for value in summary.stepless.get(name, ())]
    # A run that an earlier release read has only its last value of those that came with no step.
    last = [job.metrics[name]] if name in job.metrics else []
    return best_among(name, select.mode, {}, [*stepless, *last])


@lru_cache(maxsize=4096)
def _may_mean(wanted: str, name: str) -> bool:
    return find_name(wanted, [name]) is not None
