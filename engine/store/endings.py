"""Records the end of an attempt, and holds a sweep whose points all fail the same way."""

from __future__ import annotations

from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.run import CAUSE_WORDS
from gpudeck.engine.store.writes import Transaction

FAILURES_TO_HOLD = 3


def end_attempt(
    store: Transaction, record: Record, result: Status, *, intruded: bool = False
) -> Record:
    """Store an attempt's result, and hold the job's sweep if it keeps failing."""
    record = store.save(transitions.conclude(record, result, intruded=intruded))
    hold_failing_sweep(store, record)
    return record


def hold_failing_sweep(store: Transaction, record: Record) -> None:
    """Hold the queued jobs of this job's sweep, if several have failed soon with its cause."""
    if record.spec.script and record.spec.script.task:  # an array runs on, as it does in Slurm
        return
    if trial := record.spec.experiment.trial:
        from gpudeck.engine.store.searches import after_trial

        after_trial(store, record, trial)
    elif record.spec.sweep and (cause := transitions.quick_failure(record)):
        sweep = "sweep = ? AND submitted_at = ?", record.spec.sweep, record.submitted_at
        failed = store.records(f"state = 'failed' AND {sweep[0]}", *sweep[1:])
        alike = [other.id for other in failed if transitions.quick_failure(other) == cause]
        # Every third, so that a sweep which the user has released gets three more chances.
        if len(alike) % FAILURES_TO_HOLD == 0:
            why = f"held, as {transitions.job_list(alike)} soon failed: {CAUSE_WORDS.get(cause)}"
            for other in store.records(f"state = 'queued' AND {sweep[0]}", *sweep[1:]):
                store.save(transitions.hold(other, why, by="sweep"))


def held_for_failing(record: Record) -> bool:
    """Say whether a job is held because its sweep kept failing, and not by the user."""
    return record.state == "held" and record.held_by == "sweep"
