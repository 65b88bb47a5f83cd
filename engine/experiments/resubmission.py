"""Decides which of a file's jobs must run, from what became of them before."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from gpudeck.engine.experiments.fingerprints import is_same_work
from gpudeck.engine.experiments.plan import PlannedJob
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.state import ENDED, STARTED, WAITING
from gpudeck.engine.store.endings import held_for_failing

_RESUMES = re.compile(r"resum|checkpoint|ckpt", re.I)


class SubmitStep(NamedTuple):
    """Says what a submission does with one job, and why."""

    job: PlannedJob
    # A waiting job is changed in place, and keeps its id and its turn: "update" gives it other
    # work or inputs, and "adjust" only other resources.
    action: Literal["queue", "update", "adjust", "keep"]
    reason: str
    earlier: Record | None
    outdated: bool = False  # it is running, and no longer as the file says

    @property
    def renews(self) -> bool:
        """Whether this submission asks for a result that was not on its way already."""
        return self.action in ("queue", "update")

    @property
    def outdated_result(self) -> int | None:
        """The job whose outdated result is in its output, and must not be resumed."""
        if (earlier := self.earlier) is None:
            return None
        if not earlier.attempts:  # it was to replace one, and never started
            return earlier.spec.experiment.afresh
        was_to_restart = earlier.first_attempt > len(earlier.attempts)
        return earlier.id if was_to_restart or self._outdates(earlier) else None

    def _outdates(self, earlier: Record) -> bool:
        if earlier.state not in ("done", "pruned"):
            return False
        if self.reason == "changed":  # unless the change is to go on from that result
            words = _RESUMES.findall(str(self.job.draft.command))
            return len(words) <= len(_RESUMES.findall(str(earlier.spec.command)))
        return self.reason.endswith(" changed") or self.reason.startswith(("follows", "forced"))

    @property
    def reranks(self) -> bool:
        """Whether its result stays, and is now ranked in another way."""
        if self.action != "keep" or self.earlier is None or self.earlier.state not in ENDED:
            return False
        return self.job.ranking != (
            self.earlier.spec.options.select,
            self.earlier.spec.options.over,
        )


def decide(
    jobs: Sequence[PlannedJob],
    latest: Mapping[str, Record],
    forced: Collection[str],
    has_output: Callable[[PlannedJob], bool],
    edited: Callable[[Record], str | None],
) -> list[SubmitStep]:
    """Return what to do with each job.

    `jobs` are in order, `latest` holds the newest job of each key, and `forced` holds keys.
    `edited` says which of a job's files have changed.
    """
    steps: dict[str, SubmitStep] = {}
    for job in jobs:
        parents = [steps[key] for key in job.parents]
        steps[job.key] = _step(
            job, latest.get(job.key), parents, job.key in forced, has_output, edited
        )
    return list(steps.values())


def _step(
    job: PlannedJob,
    earlier: Record | None,
    parents: Sequence[SubmitStep],
    forced: bool,
    has_output: Callable[[PlannedJob], bool],
    edited: Callable[[Record], str | None],
) -> SubmitStep:
    renewed = next((parent for parent in parents if parent.renews), None)
    if job.recorded and not (forced or renewed) and (earlier is None or earlier.state in ENDED):
        if job.recorded():
            return SubmitStep(job, "keep", "recorded", None)
        if earlier and earlier.state == "done":
            return SubmitStep(job, "queue", "unrecorded", earlier)
    if earlier is None:
        return SubmitStep(job, "queue", "new", None)
    is_same = is_same_work(earlier.spec.experiment.fingerprint, job.fingerprint)
    changed = edited(earlier) if is_same else "changed"
    if earlier.state in STARTED:
        ranking = earlier.spec.options.select, earlier.spec.options.over
        outdated = bool(changed or renewed) or ranking != job.ranking
        return SubmitStep(job, "keep", earlier.state, earlier, outdated)
    if earlier.state in WAITING:
        return _for_waiting(job, earlier, parents, changed)
    newer = renewed or next((p for p in parents if _is_newer(p.earlier, earlier)), None)
    best = {key for link in job.links if link.placeholder for key in link.keys}
    newer = newer or next((p for p in parents if p.job.key in best and p.reranks), None)
    settled = ("done",) if job.draft.experiment.prune is None else ("done", "pruned")
    results = settled if job.results is None else job.results
    reason = (
        changed
        or (earlier.state if earlier.state not in results else None)
        or (newer and f"follows {newer.job.name}")
        or ("forced" if forced else None)
        or ("output missing" if earlier.state == "done" and not has_output(job) else None)
    )
    return SubmitStep(job, "queue" if reason else "keep", reason or earlier.state, earlier)


def _for_waiting(
    job: PlannedJob, earlier: Record, parents: Sequence[SubmitStep], changed: str | None
) -> SubmitStep:
    waits_for = set(earlier.spec.parents)
    moved = (p for p in parents if p.renews or (p.earlier and p.earlier.id not in waits_for))
    reason = changed or next((f"follows {parent.job.name}" for parent in moved), None)
    if reason and earlier.attempts:  # it would resume from the checkpoints of the old work
        return SubmitStep(job, "queue", reason, earlier)
    if reason or held_for_failing(earlier):
        return SubmitStep(job, "update", reason or "released", earlier)
    if earlier.spec.experiment.placement != job.placement:
        return SubmitStep(job, "adjust", f"{earlier.state} with new options", earlier)
    return SubmitStep(job, "keep", earlier.state, earlier)


def _is_newer(parent: Record | None, child: Record) -> bool:
    """Say whether the parent has a result, or will have, that the child has not seen."""
    if parent is None or not child.attempts:
        return False
    # Starts share the daemon's clock. An end may be dated just after the start that it allowed.
    started = parent.attempt.started_at if parent.attempts else 0
    return parent.state not in ENDED or started > child.attempt.started_at
