"""Defines every change of a job's state, as a pure function from one record to the next."""

from __future__ import annotations

import signal
from collections.abc import Mapping

from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, HeldBy, Record, Stop
from gpudeck.engine.model.run import CAUSE_WORDS
from gpudeck.engine.model.state import ENDED, NOT_SCHEDULED, STARTED, WAITING, Outcome, State
from gpudeck.engine.model.trial import UNDRAWN

UNFIXABLE = ("missing_module", "no_cuda", "bad_arguments", "diverged")  # a retry would fail too
QUICK_FAILURE = 300.0  # long enough to load a large model and fail on the first step
FREE_RESTARTS = 3  # after an intruder; more would suggest that we misjudge whose it is
_INTRUDED = "CUDA out of memory after someone else's process arrived; no retry was used"
_UNDER_WAY = STARTED | {"queued", "held"}
_STOPPING = {"cancel": "being cancelled", "preempt": "being preempted", "prune": "being pruned"}


class Refused(Exception):
    """Says that an action does not apply to a job. The message goes after the job's name."""


def _require(record: Record, states: frozenset[State] | tuple[State, ...], advice: str) -> None:
    if record.state not in states:
        raise Refused(f"is {record.state}; {advice}")


def hold(record: Record, reason: str = "held until you release it", by: HeldBy = "user") -> Record:
    _require(record, ("queued", "blocked"), "only a queued or blocked job can be held")
    return record._replace(state="held", reason=reason, ready=False, held_by=by)


def release(record: Record) -> Record:
    _require(record, ("held",), "only a held job can be released")
    return _queued(record)


def pause(record: Record) -> Record:
    _require(record, ("running",), "only a running job can be paused")
    if record.stop:
        raise Refused(f"is {_STOPPING[record.stop]}")
    if record.spec.options.nodes > 1:
        raise Refused("runs on several nodes, and only one could be paused")
    return record._replace(state="paused")


def resume(record: Record) -> Record:
    _require(record, ("paused",), "only a paused job can be resumed")
    if record.remote and record.remote.suspended:
        raise Refused("is suspended by Slurm, which will resume it")
    return record._replace(state="running")


def stop(record: Record, why: Stop, now: float) -> Record:
    """End a waiting job at once, or ask a started one to end. A cancel outranks the others."""
    _require(record, WAITING | STARTED, "it has already ended")
    if record.state in WAITING:
        state: State = "pruned" if why == "prune" else "cancelled"
        remote = record.remote and record.remote._replace(withdrawn=True)
        return record._replace(state=state, reason=None, ready=False, ended_at=now, remote=remote)
    why = "cancel" if record.stop == "cancel" else why
    return record._replace(state="running", stop=why, reason=_STOPPING[why])


def retry(record: Record) -> Record:
    if record.state == "blocked":
        fix = "Submit its file again" if record.spec.key else "Retry that job"
        raise Refused(f"is blocked: {record.reason}. {fix}, and this one follows")
    _require(record, ENDED, "only an ended job can be retried")
    if record.spec.submitter is None or record.spec.terminal:
        raise Refused("was not started by the queue, so it cannot be run again")
    return _queued(record)._replace(failures=0, continued=0)


def start(record: Record, attempt: AttemptRecord) -> Record:
    if not record.ready:
        raise Refused("is not ready to start")
    attempts = (*record.attempts, attempt)
    return record._replace(state="running", reason=None, ready=False, attempts=attempts)


def settle(record: Record, parents: Mapping[int, Outcome], now: float) -> Record:
    """Make a waiting job ready, blocked or neither, from the states of those it waits for.

    A parent that is absent from `parents` was removed, and holds nothing back.
    """
    if record.state not in ("queued", "blocked"):
        return record
    pending: list[int] = []
    for need in record.spec.needs:
        states = {job: parents[job] for job in need.jobs if job in parents}
        open_ = {job for job, state in states.items() if state in _UNDER_WAY}
        pending += open_
        if need.mode == "best":
            hopeless = states and not open_ and "done" not in states.values()
            failed = list(states) if hopeless else []
        else:
            good = (*ENDED, "diverged") if need.mode == "ended" else ("done",)
            failed = [job for job, state in states.items() if not (state in good or job in open_)]
        if failed:
            reason = f"#{failed[0]} {_fate(parents[failed[0]])}"
            if need.mode == "best" and len(failed) > 1:
                sound = " without diverging" if "diverged" in states.values() else ""
                reason = f"none of {job_list(failed)} is done{sound}"
            return record._replace(state="blocked", reason=reason, ready=False)
    for ref in record.spec.outside_parents if record.outside else ():
        end = record.outside.get(ref, "done")
        if end == "blocked" or (end != "done" and ref in record.spec.options.after):
            return record._replace(state="blocked", reason=f"{ref} {_fate(end)}", ready=False)
    if (outside := awaited_outside(record)) or pending:
        awaited = ", ".join(filter(None, (job_list(pending), *outside)))
        return record._replace(state="queued", reason=f"after {awaited}", ready=False)
    if record.spec.undrawn:
        return record._replace(state="queued", reason=UNDRAWN, ready=False)
    if record.ready:
        return record
    return record._replace(state="queued", reason=NOT_SCHEDULED, ready=True, queued_at=now)


def _fate(outcome: Outcome) -> str:
    verbs = {"failed": "failed", "diverged": "diverged", "blocked": "is blocked"}
    return verbs.get(outcome, f"was {outcome}")


def awaited_outside(record: Record) -> list[str]:
    """List the jobs outside the deck that a job waits for, and that have yet to end."""
    return [ref for ref in record.spec.outside_parents if record.outside.get(ref) not in ENDED]


def conclude(record: Record, result: Status, *, intruded: bool = False) -> Record:
    """End the running attempt, and queue the job again if it is to be retried or resumed.

    `intruded` says that someone else's process arrived on its GPUs.
    """
    _require(record, STARTED, "it has no attempt to end")
    summary = result.summary
    cause = summary.diagnosis.cause if summary.diagnosis else None
    state, reason = _verdict(result, cause)
    reason = result.note or reason
    if result.lost and record.stop in ("cancel", "prune"):
        state, reason = _verdict(result._replace(stopped=record.stop), cause)
    ended = record.with_attempt(
        state=state,
        reason=reason,
        cause=cause,
        ended_at=result.time,
        exit_code=result.exit_code,
        signal=result.signal,
    )._replace(stop=None, progress=summary.progress, loss=summary.metrics.get("loss"))
    if state in ("failed", "lost", "queued") and record.stop not in ("cancel", "prune"):
        if state == "queued" or (result.lost and record.stop == "preempt"):
            continued = record.continued + 1 if result.stopped == "continue" else record.continued
            return _queued(ended.with_attempt(state="cancelled"))._replace(continued=continued)
        restarts = sum(attempt.reason == _INTRUDED for attempt in record.attempts)
        is_free = cause == "cuda_oom" and intruded and restarts < FREE_RESTARTS
        if is_free and may_restart(record, result) and not record.spec.terminal:
            return _queued(ended.with_attempt(reason=_INTRUDED))
        if record.failures < record.spec.options.retries and not record.spec.terminal:
            if cause not in UNFIXABLE:
                return _queued(ended)._replace(failures=record.failures + 1)
            reason = f"{reason}; a retry would not help"
    if state == "queued":  # preempted, and then cancelled or pruned while it was saving
        return conclude(record, result._replace(stopped=record.stop, note=None))
    return ended._replace(state=state, reason=reason, ended_at=result.time)


def quick_failure(record: Record) -> str | None:
    """Return the cause of a job's failure, if it failed soon after its start."""
    if record.state != "failed":
        return None
    attempt = record.attempt
    return attempt.cause if (attempt.ended_at or 0) - attempt.started_at < QUICK_FAILURE else None


def may_restart(record: Record, last: Status) -> bool:
    """Say whether a job may be started again unasked: it resumes, or has no work to overwrite."""
    spec, summary = record.spec, last.summary
    if spec.backend is not None or spec.options.preemptible or spec.options.resume_args:
        return True
    stepped = summary.progress is not None and bool(summary.progress.step)
    return not (
        summary.checkpoint or stepped or last.time - record.attempt.started_at > QUICK_FAILURE
    )


def _verdict(result: Status, cause: str | None) -> tuple[State, str | None]:
    if result.stopped == "cancel":
        return "cancelled", None
    if result.stopped == "prune":
        return "pruned", "it trailed the rest of its sweep"
    if result.stopped == "preempt":  # whatever its exit code: the Trainer exits 0 after saving
        return "queued", "preempted"
    if result.stopped == "continue":
        return "queued", "reached its time limit, and goes on in a new allocation"
    if result.lost:
        return "lost", "its processes vanished with no record"
    if result.exit_code == 0 and not result.stopped:
        return "done", "; ".join(
            filter(None, (CAUSE_WORDS.get(cause or ""), result.warning))
        ) or None
    evidence = result.summary.diagnosis and result.summary.diagnosis.evidence
    if cause == "exception" and evidence:
        return "failed", evidence.strip()[:120]
    if cause in CAUSE_WORDS and not (cause == "signal" and result.signal):
        found = result.summary.diagnosis
        return "failed", found.words if found else CAUSE_WORDS[cause]
    if result.signal:
        names = {member.value: member.name for member in signal.Signals}
        return "failed", f"killed by {names.get(result.signal, f'signal {result.signal}')}"
    return "failed", f"exit code {result.exit_code}"


def _queued(record: Record) -> Record:
    """Put a job back in the queue. The store then settles whether it is ready."""
    return record._replace(state="queued", reason=None, ready=False, ended_at=None)


def job_list(jobs: list[int]) -> str:
    """Write ids like `#3, #4, #5 and 9 more`."""
    ids = sorted(set(jobs))
    more = f" and {len(ids) - 3} more" if len(ids) > 3 else ""
    return ", ".join(f"#{job}" for job in ids[:3]) + more
