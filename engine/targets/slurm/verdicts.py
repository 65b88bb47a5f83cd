"""Decides the result of an attempt whose allocation Slurm has ended."""

from __future__ import annotations

import re

from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.transitions import may_restart
from gpudeck.engine.model.run import Diagnosis, RunSummary
from gpudeck.engine.targets.slurm.queries import OVER, SlurmJob

CONTINUATIONS = 5
NODE_FAILURES = 3  # free restarts; a job that brings its nodes down must not go on for ever
_NODE_FAILED = "requeued by Slurm after its node failed"
_UNASKED = ("PREEMPTED", "NODE_FAIL", "FORGOTTEN")  # reasons for a requeue
_CANCEL_NOTICE = re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+(?: DUE TO ([A-Za-z ]+))?")
_MEMORY_NOTICE = re.compile(r"error: .*(Exceeded job|exceeded( virtual)?) memory limit")
# With cgroups. It also follows the loss of one worker, so it explains only what nothing else does.
_CGROUP_NOTICE = re.compile(r"error: Detected \d+ oom.kill event\S* in \S+\.batch\b")
_STATES = {
    "TIME LIMIT": "TIMEOUT",
    "PREEMPTION": "PREEMPTED",
    "JOB REQUEUE": "REQUEUED",
    "NODE FAILURE": "NODE_FAIL",
}


def has_ended(job: SlurmJob) -> bool:
    """Say whether a job is over. A revoked one has gone to another cluster of a federation."""
    return job.state in OVER and job.state != "REVOKED"


def may_continue(record: Record, summary: RunSummary | None) -> bool:
    """Say whether a job gets another allocation: by default, only if it would resume.

    `summary` is None while the job has yet to be told to save.
    """
    options = record.spec.options
    saved = summary is None or summary.checkpoint
    resumes = record.spec.kind == "train" or options.preemptible or (options.resume_args and saved)
    usual = CONTINUATIONS if resumes and _requeue_wish(record) is not False else 0
    return record.continued < (usual if options.continuations is None else options.continuations)


def _requeue_wish(record: Record) -> bool | None:
    return record.remote.requeue if record.remote else None


def over_its_memory(output: str) -> bool:
    """Say whether Slurm killed a job for its memory, which without cgroups its state omits."""
    return bool(_MEMORY_NOTICE.search(output))


def state_from_output(output: str) -> str:
    """Infer a job's last state from its batch output, when Slurm has forgotten the job."""
    if over_its_memory(output):
        return "OUT_OF_MEMORY"
    if notes := _CANCEL_NOTICE.findall(output):
        return _STATES.get(notes[-1].strip(), "CANCELLED")
    return "OUT_OF_MEMORY" if _CGROUP_NOTICE.search(output) else "FORGOTTEN"


def requeued(output: str) -> SlurmJob:
    """Describe a job that Slurm has put back in its queue, with the cause from its output.

    A node that fails writes nothing there.
    """
    return SlurmJob("", "REQUEUED", reason=state_from_output(output))


def verdict(record: Record, last: Status, job: SlurmJob, now: float) -> Status:
    """Return an attempt's result, from its last status and the state that Slurm gives.

    `last` is what the supervisor last wrote, which may be a result that lacks its cause.
    """
    signalled = last.stopped == "signal"
    last = last._replace(
        time=last.time if signalled else min(now, job.ended_at or now),
        stopped=None,
        warning=None,
        summary=last.summary._replace(diagnosis=None) if signalled else last.summary,
        exit_code=last.exit_code if signalled else job.exit_code or None,
        signal=last.signal if signalled else job.signal,
    )

    def failed(cause: str, evidence: str, advice: str, note: str | None = None) -> Status:
        diagnosed = last.with_diagnosis(Diagnosis(cause, evidence, None, advice))
        return diagnosed._replace(stopped=cause, note=note)

    if record.stop in ("cancel", "prune"):
        return last._replace(stopped=record.stop)
    if job.state == "CANCELLED":
        return last._replace(stopped="cancel", note="cancelled in Slurm, from outside gpudeck")
    if job.state == "TIMEOUT" and may_continue(record, last.summary):
        return last._replace(stopped="continue")
    if job.state in ("TIMEOUT", "DEADLINE"):
        advice = "Raise --time, or let the job resume with --resume-args or --continuations."
        return failed("time_limit", f"Slurm ended the job: {job.state}.", advice)
    if job.state == "OUT_OF_MEMORY":
        return failed("host_oom", "Slurm ended the job: OUT_OF_MEMORY.", "Raise --memory.")
    taken_away = job.state == "PREEMPTED" or (job.state == "REQUEUED" and job.reason in _UNASKED)
    wish = _requeue_wish(record)
    if taken_away and not (may_restart(record, last) if wish is None else wish):
        what = "preempted by Slurm" if "PREEMPTED" in (job.state, job.reason) else "its node failed"
        why = "it cannot resume; see --resume-args" if wish is None else "it has --no-requeue"
        return last._replace(lost=True, note=f"{what}, and {why}")
    if job.state == "PREEMPTED":
        return last._replace(stopped="preempt", note="preempted by Slurm")
    if job.state in ("NODE_FAIL", "BOOT_FAIL", "LAUNCH_FAILED"):
        return last._replace(lost=True, note=f"its node failed ({job.state})")
    unheard = signalled and record.spec.script  # its error file may be /dev/null
    if job.state == "REQUEUED" and job.reason in ("NODE_FAIL", "FORGOTTEN") and not unheard:
        if sum(attempt.reason == _NODE_FAILED for attempt in record.attempts) >= NODE_FAILURES:
            return last._replace(lost=True, note="its nodes keep failing")
        return last._replace(stopped="preempt", note=_NODE_FAILED)
    if job.state == "REQUEUED":
        return last._replace(stopped="preempt", note="requeued by Slurm")
    if signalled:
        note = "stopped by a signal from outside"
        return failed("signal", f"The job got SIGTERM; Slurm says {job.state}.", "Retry it.", note)
    if job.state == "COMPLETED":  # the batch script exits with 0 for `done` alone
        return last._replace(exit_code=0)
    return last if last.exit_code else last._replace(lost=True)
