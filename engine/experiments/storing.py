"""Checks the jobs that are to run, and stores them with the ids of those that they wait for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from gpudeck.common.options import build
from gpudeck.engine.experiments.plan import PlannedJob
from gpudeck.engine.experiments.resubmission import SubmitStep
from gpudeck.engine.experiments.trial_steps import rejoin_searches, with_own_values
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.model.draft import Dependency
from gpudeck.engine.model.experiment import ExperimentFacts
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import STARTED, WAITING
from gpudeck.engine.store.endings import held_for_failing
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.submission.reranking import reranked


def checked_specs(intake: Intake, steps: Sequence[SubmitStep], dry_run: bool) -> dict[str, Spec]:
    """Check the jobs that are to run or change, and return their specs by key.

    The specs' `needs` hold only the jobs from outside the files.
    """
    batch = [step for step in steps if step.action != "keep"]
    ids = _ids(steps, batch)
    followers = _followers_of_sweeps([step.job for step in steps])
    outdated = {step.job.key: step.outdated_result for step in batch}
    drafts = [
        job.draft._replace(
            needs=_needs(job, ids),
            key=job.key,
            experiment=job.draft.experiment._replace(
                fingerprint=job.fingerprint,
                placement=job.placement,
                follows_sweep=job.key in followers or None,
                afresh=outdated[job.key],
            ),
        )
        for job in (step.job for step in batch)
    ]
    specs = intake.check(drafts)
    return {
        str(draft.key): spec._replace(needs=spec.needs[len(draft.needs) :])
        for draft, spec in zip(
            drafts, specs if dry_run else intake.with_snapshots(specs), strict=True
        )
    }


def _followers_of_sweeps(jobs: Sequence[PlannedJob]) -> set[str]:
    """Return the keys of the jobs that come after a sweep of frozen code, given jobs in order."""
    frozen: set[str] = set()
    followers: set[str] = set()
    for job in jobs:
        draft = job.draft
        if not frozen.isdisjoint(job.parents):
            followers.add(job.key)
        asked = build(JobOptions, {"snapshot": draft.options.get("snapshot")}).snapshot
        is_point = draft.sweep and draft.backend is None and not draft.script
        if job.key in followers or (is_point and asked is not False):
            frozen.add(job.key)
    return followers


def store_steps(
    store: Transaction, intake: Intake, steps: Sequence[SubmitStep], specs: Mapping[str, Spec]
) -> list[int]:
    """Add, update and replace jobs as decided, and return the ids of those that will run anew."""
    new = [step for step in steps if step.action == "queue"]
    updated = [step for step in steps if step.action in ("update", "adjust")]
    running = [s.earlier for s in steps if s.earlier and s.earlier.state in STARTED]

    def admitted(batch: Sequence[SubmitStep], ids: Mapping[str, int]) -> list[Spec]:
        linked = map(partial(_linked, specs=specs, ids=ids, running=running), batch)
        return intake.admit(store, list(linked)) if batch else []

    ids = _ids(steps, new)
    added = store.add(admitted(new, ids))
    ids |= {str(record.spec.key): record.id for record in added}
    for step, spec in zip(updated, admitted(updated, ids), strict=True):
        record = store.record(ids[step.job.key])  # read late: an earlier update may touch it
        assert record
        store.save(_updated(record, spec, step))
    # Last, so that nothing is blocked by one of these that now waits for its successor.
    replaced = ((store.record(step.earlier.id), ids[step.job.key]) for step in new if step.earlier)
    store.save_all(
        transitions.stop(record, "cancel", store.now)._replace(reason=f"replaced by #{successor}")
        for record, successor in replaced
        if record and record.state in WAITING
    )
    for step in steps:
        if step.reranks and step.earlier:
            store.put(reranked(store.deck, step.earlier, *step.job.ranking))
        if step.action == "keep" and step.earlier:
            _rejoin_sweep(store, step.earlier, step.job.draft.experiment)
    rejoin_searches(store, steps)
    return [ids[step.job.key] for step in steps if step.renews]


def _updated(record: Record, spec: Spec, step: SubmitStep) -> Record:
    if step.renews:
        changed = record._replace(spec=spec, ready=False, failures=0)
    else:  # it stays with the code that the rest of its sweep ran
        spec = with_own_values(spec, record.spec)
        changed = record._replace(spec=spec._replace(snapshot=record.spec.snapshot), ready=False)
    was, now = record.spec.options.hold, spec.options.hold
    if record.state == "held" and not now and (was or held_for_failing(record)):
        return transitions.release(changed)
    return transitions.hold(changed) if now and not was and record.state != "held" else changed


def _linked(
    step: SubmitStep, specs: Mapping[str, Spec], ids: Mapping[str, int], running: Sequence[Record]
) -> Spec:
    spec = specs[step.job.key]
    needs = _needs(step.job, ids) + spec.needs
    # It must not replace an output that a running job still reads.
    readers = [r.id for r in running if step.earlier and step.earlier.id in r.spec.parents]
    return spec._replace(needs=(*needs, Dependency("ended", tuple(readers))) if readers else needs)


def _rejoin_sweep(store: Transaction, record: Record, wanted: ExperimentFacts) -> None:
    """Give a kept job the file's present `prune`, by which it is judged and judges others."""
    stored = record.spec.experiment
    if (stored.prune, stored.pool) != (wanted.prune, wanted.pool):
        record = store.record(record.id) or record
        facts = record.spec.experiment._replace(prune=wanted.prune, pool=wanted.pool)
        store.put(record._replace(spec=record.spec._replace(experiment=facts)))


def _needs(job: PlannedJob, ids: Mapping[str, int]) -> tuple[Dependency, ...]:
    found = (
        Dependency(link.mode, tuple(ids[key] for key in link.keys if key in ids), link.placeholder)
        for link in job.links
    )
    return tuple(need for need in found if need.jobs)


def _ids(steps: Sequence[SubmitStep], batch: Sequence[SubmitStep]) -> dict[str, int]:
    ids = {step.job.key: step.earlier.id for step in steps if step.earlier}
    return ids | {step.job.key: ~index for index, step in enumerate(batch)}
