"""Sums up what the jobs of a stretch of time produced and wasted."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values
from gpudeck.engine.jobs.tally import Tally, gpus_held
from gpudeck.engine.lookup.job_view import job_view, tallies
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.model.digest import Digest, Failures, GroupResult, OpenWarning
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.report import Row
from gpudeck.engine.model.state import STATES, outcome_of
from gpudeck.engine.reports.comparison import compare
from gpudeck.engine.reports.gathering import report
from gpudeck.engine.reports.right_sizing import Needs
from gpudeck.engine.targets.job_source import FoundJob

_WRONG = ("failed", "lost", "diverged")


def digest(context: DeckContext, listing: Listing, within: float | str) -> Digest:
    """Sum up every job that is unfinished or ended within a duration, whoever started it."""
    now = time.time()
    sums = _Sums(since := now - api_values.parsed("since", api_values.seconds, within))
    jobs = list(listing.found((), other_hosts=True, since=since))
    listing.accounts.complete(jobs)
    for found in jobs:
        sums.add(found, job_view(found), now)

    def best_of(group: str, is_group: bool, refs: list[str]) -> Row | None:
        if is_group:
            return _best(report(context, listing, (), None, group, None, False))
        return _best(compare(listing.jobs([refs]), lambda: (), now))

    groups = [
        GroupResult(name, _in_order(counts), best_of(name, is_group, sums.members[name, is_group]))
        for (name, is_group), counts in sums.groups.items()
    ]
    return Digest(
        since,
        now,
        _in_order(sums.ended),
        _in_order(sums.unfinished),
        sums.gpu_seconds,
        sums.idle_gpu_seconds,
        sums.failed_gpu_seconds,
        groups,
        sorted(sums.failures.values(), key=lambda each: (-len(each.jobs), not each.cause)),
        [advice for needs in sums.needs.values() if (advice := needs.advice())],
        sums.warnings,
    )


class _Sums:
    """Takes the jobs one at a time, and keeps none of them whole."""

    def __init__(self, since: float) -> None:
        self._since = since
        self.ended, self.unfinished = Counter[str](), Counter[str]()
        self.gpu_seconds = self.idle_gpu_seconds = self.failed_gpu_seconds = 0.0
        # By name, and whether that is a group's. A sweep or a run in no group stands for itself.
        self.groups: dict[tuple[str, bool], Counter[str]] = defaultdict(Counter)
        self.members: dict[tuple[str, bool], list[str]] = defaultdict(list)
        self.failures: dict[tuple[str | None, str], Failures] = {}
        self.needs: dict[tuple[str | None, str, str], Needs] = {}
        self.warnings: list[OpenWarning] = []

    def add(self, found: FoundJob, job: Job, now: float) -> None:
        self._add_gpu_time(found, job, now)
        if not job.ended:
            self.unfinished[job.state] += 1
            self.warnings += (OpenWarning(job.ref, job.name, *each) for each in job.warnings)
            return
        self.ended[job.state] += 1
        name = job.sweep or job.name
        if job.group or job.sweep or (job.state == "done" and job.best):
            key = job.group or name, bool(job.group and not job.host)
            self.groups[key][job.state] += 1
            self.members[key].append(job.ref)
        if outcome_of(job.state, job.reason) in _WRONG:
            cause, reason = job.diagnosis and job.diagnosis.cause, job.reason or job.state
            reason = reason.partition(";")[0]
            advice = job.diagnosis.advice if job.diagnosis else None
            alike = Failures(cause or None, reason, [], advice)
            self.failures.setdefault((alike.cause, reason), alike).jobs.append(job.ref)
        if job.attempts and (found.record.spec.submitter or not job.managed):  # not imported
            needs = self.needs.setdefault((job.group, name, job.target), Needs(name))
            last = (tallies(found) or [Tally()])[-1]
            needs.add(job, last, on_cluster=not found.record.spec.is_local)

    def _add_gpu_time(self, found: FoundJob, job: Job, now: float) -> None:
        """Add the part of a job's usage that falls in the stretch, as if it were spread evenly."""
        whole = within = failed = 0.0
        for attempt in found.record.attempts:
            gpus, end = gpus_held(found.record, attempt), attempt.ended_at or now
            whole += gpus * max(0.0, end - attempt.started_at)
            within += (part := gpus * max(0.0, end - max(attempt.started_at, self._since)))
            failed += part if outcome_of(attempt.state, attempt.reason) in _WRONG else 0
        if whole:
            self.gpu_seconds += job.usage.gpu_seconds * within / whole
            self.idle_gpu_seconds += (job.usage.idle_gpu_seconds or 0) * within / whole
            self.failed_gpu_seconds += job.usage.gpu_seconds * failed / whole


def _best(ranked: Iterable[Row]) -> Row | None:
    sound = (row for row in ranked if outcome_of("done", row.note) == row.state == "done")
    return next((row for row in sound if row.best or row.scores or "loss" in row.metrics), None)


def _in_order(counts: Mapping[str, int]) -> dict[str, int]:
    return {state: counts[state] for state in STATES if state in counts}
