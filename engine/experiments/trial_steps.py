"""Carries a search on when its file is submitted again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpudeck.engine.experiments.plan import PlannedJob
from gpudeck.engine.experiments.resubmission import SubmitStep
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.state import WAITING, State
from gpudeck.engine.model.trial import NOT_RUN
from gpudeck.engine.store.endings import held_for_failing
from gpudeck.engine.store.queries import in_states
from gpudeck.engine.store.writes import Transaction


def with_results_kept(
    decide: Callable[[Sequence[PlannedJob]], list[SubmitStep]], jobs: Sequence[PlannedJob]
) -> list[SubmitStep]:
    """Decide as for a grid, except that a trial's failure or early end may be its result."""
    steps = decide(jobs)
    trials = [(s, trial) for s in steps if s.earlier and (trial := s.job.draft.experiment.trial)]
    working = {
        t.search for s, t in trials if (s.action, s.reason, t.follower) == ("keep", "done", False)
    }
    working -= {t.search for s, t in trials if s.earlier and held_for_failing(s.earlier)}
    kept: dict[str, tuple[State, ...]] = {}
    for step, trial in trials:
        assert step.earlier
        was = step.earlier.spec.experiment.trial
        if (step.earlier.reason or "").startswith(NOT_RUN):
            is_met = was and "target" in str(step.earlier.reason) and was.target == trial.target
            kept[step.job.key] = ("pruned",) if is_met and trial.search in working else ()
        elif trial.search in working and not trial.follower:
            kept[step.job.key] = ("done", "pruned", "failed")
        else:
            kept[step.job.key] = ("done", "pruned")
    if not kept:
        return steps
    return list(map(_going_on, decide([job._replace(results=kept.get(job.key)) for job in jobs])))


def _going_on(step: SubmitStep) -> SubmitStep:
    """Offer a trial that runs again its former values, as its output may hold their checkpoints."""
    facts, earlier = step.job.draft.experiment, step.earlier
    if not (facts.trial and earlier and earlier.attempts and step.reason == earlier.state):
        return step
    former = earlier.spec.experiment.trial and earlier.spec.experiment.trial.values
    draft = step.job.draft._replace(
        experiment=facts._replace(trial=facts.trial._replace(former=former))
    )
    return step._replace(job=step.job._replace(draft=draft)) if step.action == "queue" else step


def with_own_values(spec: Spec, earlier: Spec) -> Spec:
    """Return a waiting trial's new spec with the values that it has, as it may have begun."""
    was, now = earlier.experiment.trial, spec.experiment.trial
    if not (was and now and was.values):
        return spec
    from gpudeck.engine.search.filling import Filler

    filled = Filler(spec.experiment, was.values).spec(spec)
    return filled._replace(backend=earlier.backend, params=earlier.params)


def rejoin_searches(store: Transaction, steps: Sequence[SubmitStep]) -> None:
    """Give kept trials the file's present search, and cancel those that it no longer counts."""
    counts: dict[str, int] = {}
    for step in steps:
        if not (wanted := step.job.draft.experiment.trial):
            continue
        counts[wanted.search] = wanted.trials
        record = step.action == "keep" and step.earlier and store.record(step.earlier.id)
        if record and (own := record.spec.experiment.trial) and not step.outdated:
            facts = record.spec.experiment._replace(trial=wanted._replace(values=own.values))
            if (stored := record._replace(spec=record.spec._replace(experiment=facts))) != record:
                store.put(stored)
    for search, count in counts.items():
        waiting = store.records(f"{in_states(WAITING)} AND instr(record, ?)", search)
        why = f"{NOT_RUN} the search now has {count} trials"
        store.save_all(
            transitions.stop(record, "prune", store.now)._replace(reason=why)
            for record in waiting
            if (own := record.spec.experiment.trial) and own.number > count
        )
