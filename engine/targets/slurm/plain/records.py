"""Describes a plain Slurm job in the deck's own terms."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping
from functools import lru_cache

from gpudeck.common.units import format_duration, format_size
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, ClusterSubmission, Record, Spec
from gpudeck.engine.jobs.tally import Tally
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Diagnosis
from gpudeck.engine.model.state import State
from gpudeck.engine.targets.slurm.queries import OVER, TO_RUN, SlurmJob
from gpudeck.engine.targets.slurm.reasons import pending_reason

FORGOTTEN = "FORGOTTEN"  # our own state, for a job that left the queue while nobody looked
_AWAITED = re.compile(r"after(?:ok|notok|any):(\d+(?:_\d+)?)(?:_\*)?\(unfulfilled\)")
_ENDINGS: dict[str, tuple[State, str | None]] = {
    "COMPLETED": ("done", None),
    "CANCELLED": ("cancelled", None),
    "TIMEOUT": ("failed", "time limit"),
    "DEADLINE": ("failed", "it missed its deadline"),
    "OUT_OF_MEMORY": ("failed", "out of RAM"),
    "PREEMPTED": ("lost", "preempted by Slurm"),
    "NODE_FAIL": ("lost", "its node failed"),
    "BOOT_FAIL": ("lost", "its node did not start"),
    "REVOKED": ("lost", "it went to another cluster"),
    FORGOTTEN: ("lost", "it has ended, and Slurm has forgotten how"),
}


def is_over(job: SlurmJob) -> bool:
    return job.state in OVER or job.state == FORGOTTEN


def record_of(job: SlurmJob, now: float) -> Record:
    """Return a job's record. Its id is Slurm's number, and `remote.id` what users call it."""
    array, _, task = job.id.partition("_")
    name = "".join(filter(str.isprintable, job.name)) or "job"
    sweep = f"{name} [{array}]" if task else None
    asked = job.gpus, job.cpus, job.memory, job.node_count, job.time_limit, job.partition
    spec = _spec(name, sweep, job.command, job.cwd, *asked)
    submitted = job.submitted_at or now
    remote = ClusterSubmission("", submitted, "", int(task) if task else None, job.id)
    record = Record(job.number, spec, submitted, submitted, remote=remote)
    if job.state in TO_RUN:
        return record._replace(state=_waiting_state(job), reason=pending_reason(job, now))
    attempt = AttemptRecord(1, "", "", job.started_at or submitted, remote_id=job.id)
    if not is_over(job):
        state: State = "paused" if job.state in ("SUSPENDED", "STOPPED") else "running"
        return record._replace(state=state, attempts=(attempt._replace(state=state),))
    state, reason = _ENDINGS.get(job.state) or ("failed", _failure(job))
    ended = job.ended_at or submitted
    attempt = attempt._replace(
        state=state, reason=reason, ended_at=ended, exit_code=job.exit_code, signal=job.signal
    )
    attempts = (attempt,) if job.nodes else ()
    return record._replace(state=state, reason=reason, attempts=attempts, ended_at=ended)


def with_blocked(records: Mapping[str, Record], jobs: Mapping[str, SlurmJob]) -> dict[str, Record]:
    """Block the jobs that wait for blocked ones, as Slurm marks only the first of a chain.

    The records are by rising id, which puts a job after those that it waits for.
    """
    blocked, result = set[str](), dict(records)
    for name, record in records.items():
        if blocked and record.state == "queued" and (text := jobs[name].dependency):
            # A `?` joins conditions of which any one will do.
            causes = [blocked.intersection(_AWAITED.findall(part)) for part in text.split("?")]
            if all(causes):
                reason = f"in Slurm: it waits for slurm:{min(causes[0])}, which is blocked"
                record = result[name] = record._replace(state="blocked", reason=reason)
        if record.state == "blocked":
            blocked |= {name, name.partition("_")[0]}
    return result


def status_of(job: SlurmJob) -> Status:
    """Return what Slurm knows of a job that has started: what it used, and why it was ended."""
    status = Status(job.ended_at or 0, peak_memory=job.peak_memory)
    if job.cpu_seconds is not None and job.elapsed:
        status = status._replace(tally=Tally(seconds=job.elapsed, cpu_seconds=job.cpu_seconds))
    if job.state == "TIMEOUT":
        limit = f" of {format_duration(job.time_limit)}" if job.time_limit else ""
        evidence = f"Slurm ended the job at its time limit{limit}."
        advice = "Raise sbatch's --time, or have the job save and resume."
        return status.with_diagnosis(Diagnosis("time_limit", evidence, None, advice))
    if job.state == "OUT_OF_MEMORY":
        asked = f" It had {format_size(job.memory)}." if job.memory else ""
        evidence = f"Slurm ended the job: OUT_OF_MEMORY.{asked}"
        return status.with_diagnosis(Diagnosis("host_oom", evidence, None, "Raise sbatch's --mem."))
    return status


@lru_cache(maxsize=64)  # the tasks of an array share one
def _spec(
    name: str,
    sweep: str | None,
    command: str,
    cwd: str,
    gpus: int,
    cpus: int,
    memory: int,
    nodes: int,
    limit: float | None,
    partition: str,
) -> Spec:
    """Return a spec with the job's totals shared among its nodes, as our own options count."""
    nodes = 1 if gpus % nodes else nodes  # GPU-hours must come out right
    options = JobOptions(
        name=name,
        gpus=gpus // nodes,
        cpus=cpus // nodes or None,
        memory=memory // nodes or None,
        nodes=nodes,
        time=limit,
        cwd=cwd,
        target="slurm",
        partition=partition,
    )
    words = ("/bin/sh", "-c", command) if " " in command else (command,) * bool(command)
    return Spec("run", options, words, shell=len(words) > 1, sweep=sweep)


def _waiting_state(job: SlurmJob) -> State:
    if job.reason == "DependencyNeverSatisfied":
        return "blocked"
    held = job.state.endswith(("HOLD", "EXIT")) or "held" in job.reason.lower()
    return "held" if held else "queued"


def _failure(job: SlurmJob) -> str:
    if job.reason == "JobLaunchFailure" or job.signal == 53:
        return "Slurm could not start it; does the folder of its output exist?"
    if job.signal in set(signal.Signals):
        return f"killed by {signal.Signals(job.signal).name}"
    return f"exit code {job.exit_code}" if job.exit_code else job.state.lower().replace("_", " ")
