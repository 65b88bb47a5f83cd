"""Keeps the failures that a GPU may have caused, and gives their jobs back what they cost."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.engine.jobs import commands, transitions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.state import ENDED
from gpudeck.engine.scheduling.blame import Strike
from gpudeck.engine.store.writes import Transaction

STRIKES = "gpu_failures"
MEMORY = 86400.0  # older failures no longer count
MOST_STRIKES = 64
RERUN_WITHIN = 3600.0  # a job that failed longer ago may have been dealt with by hand
FREE_RESTARTS = 5
FREE = "; no retry was used"


def strike_of(record: Record, result: Status, symptom: str) -> Strike:
    attempt = record.attempt
    return Strike(
        job=record.id,
        attempt=attempt.number,
        uuids=attempt.uuids,
        symptom=symptom,
        program=_program(record),
        time=result.time,
        seconds=result.time - attempt.started_at,
        may_restart=may_restart(record, result),
    )


def sound_gpus(store: Transaction, failed: Strike, since: float) -> set[str]:
    """Return the GPUs on which the same program has ended well since, or got much further."""
    recent = "SELECT id FROM jobs WHERE ended_at > ? AND state = 'done' ORDER BY ended_at DESC"
    others = store.records(f"state = 'running' OR id IN ({recent} LIMIT 100)", since)
    return {
        uuid
        for other in others
        if other.attempts and other.id != failed.job and _program(other) == failed.program
        if other.state == "done" or store.now - other.attempt.started_at > 2 * failed.seconds
        for uuid in other.attempt.uuids
    }


def excuse_earlier(store: Transaction, strike: Strike, why: str) -> None:
    """Do as `excused` does for an attempt that ended before this pass."""
    record = store.record(strike.job)
    if record is None or len(record.attempts) < strike.attempt:
        return
    restart = strike.may_restart and store.now - strike.time < RERUN_WITHIN
    store.save(excused(record, strike.attempt, why, restart and not _replaced(store, record)))


def _replaced(store: Transaction, record: Record) -> bool:
    """Say whether the user has since queued a job whose work this one would overwrite."""
    spec, later = (
        record.spec,
        store.records("id > ? AND submitted_at > ?", record.id, record.ended_at),
    )
    return any(
        (spec.key and spec.key == other.spec.key)
        or (spec.options.output and spec.options.output == other.spec.options.output)
        for other in later
    )


def excused(record: Record, number: int, why: str, restart: bool) -> Record:
    """Name the true cause of an attempt's failure, and give the job back what that cost it."""
    attempts = list(record.attempts)
    was_last = record.state in ENDED and number == len(attempts)
    used = sum((attempt.reason or "").endswith(FREE) for attempt in attempts)
    free = used < FREE_RESTARTS and (not was_last or (restart and record.state == "failed"))
    failed = attempts[number - 1]
    reason = why + FREE if free else f"{failed.reason}; {why}"
    attempts[number - 1] = failed._replace(reason=reason)
    record = record._replace(attempts=tuple(attempts))
    if not was_last:
        return record._replace(failures=max(0, record.failures - free))
    if not free:
        return record._replace(reason=reason) if record.state == "failed" else record
    return transitions.retry(record)._replace(failures=record.failures)


def may_restart(record: Record, result: Status) -> bool:
    allowed = record.spec.options.retries or transitions.may_restart(record, result)
    return bool(allowed) and not record.spec.terminal


def _program(record: Record) -> str:
    spec = record.spec
    return commands.default_name(spec.command, spec.shell) if spec.command else spec.kind


def stored_strikes(store: Transaction) -> list[Strike]:
    strikes = (Strike(**fields) for fields in store.fact(STRIKES, ()))
    return [strike for strike in strikes if store.now - strike.time < MEMORY]


def keep_strikes(store: Transaction, strikes: Sequence[Strike]) -> None:
    store.set_fact(STRIKES, [strike._asdict() for strike in strikes[-MOST_STRIKES:]])
