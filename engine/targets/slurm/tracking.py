"""Follows one job that is in Slurm: from its folder first, and from what Slurm says second."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from contextlib import suppress

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.masking import secrets_of
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.model.run import Diagnosis, RunSummary
from gpudeck.engine.model.state import ENDED, STARTED
from gpudeck.engine.store.endings import hold_failing_sweep
from gpudeck.engine.store.store import on_network_file_system
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.slurm.packing.tickets import BEGUN_NOTE
from gpudeck.engine.targets.slurm.queries import TO_RUN, SlurmJob
from gpudeck.engine.targets.slurm.script import DECLINED_NOTE, batch_output, output_path
from gpudeck.engine.targets.slurm.verdicts import (
    has_ended,
    over_its_memory,
    requeued,
    state_from_output,
    verdict,
)
from gpudeck.engine.targets.slurm.worker import QueueSample

_SUSPENDED = ("SUSPENDED", "STOPPED")
NFS_LAG = 65.0  # a client may remember for a minute that a file was not there


def still_waits(deck: DeckFolder, record: Record, sample: QueueSample) -> bool:
    """Say, without the store, whether there is nothing new, as for most tasks of a large array."""
    seen = record.remote and sample.jobs.get(record.remote.id or "")
    pending = bool(seen and seen.state == "PENDING") and record.state not in STARTED
    return pending and replay(deck, record) == record


def catch_up(store: Transaction, record: Record) -> Record:
    """Apply what the job's supervisors have written."""
    current = replay(store.deck, record)
    if current == record:
        return record
    if current.state in ENDED:
        current = detach(store, current)  # its allocation is ending by itself
    elif current.remote:  # what Slurm said before now may be from before this attempt
        current = current._replace(remote=current.remote._replace(since=store.now))
    current = store.save(current)
    hold_failing_sweep(store, current)
    return current


def apply_sample(store: Transaction, record: Record, sample: QueueSample) -> Record:
    """End what Slurm has ended. A sample from before the submission says nothing of it."""
    remote = record.remote
    if remote is None or remote.id is None or sample.time <= remote.since:
        return record
    seen = sample.jobs.get(remote.id)
    moved = seen and seen.state == "REVOKED" and record.state in STARTED
    if moved and AttemptFolder.latest(store.deck, record).result():
        seen = None  # a sibling in the federation has ended it, and only its output says why
    record = _follow_suspension(store, record, bool(seen and seen.state in _SUSPENDED))
    if seen and not has_ended(seen) and not (record.state in STARTED and seen.state in TO_RUN):
        return record
    output = batch_output(store.deck, record)
    job = seen or SlurmJob(remote.id, state_from_output(output))
    if remote.packed and record.state in STARTED:  # how its leader exited says nothing of it
        job = job._replace(state=job.state.replace("COMPLETED", "FAILED"), exit_code=None)
    elif not remote.packed and job.state in ("FAILED", "CANCELLED") and over_its_memory(output):
        job = job._replace(state="OUT_OF_MEMORY")
    if record.state in STARTED:
        last = AttemptFolder.latest(store.deck, record).status()
        # It reports twice a minute, so it may be alive, or its result may be on its way.
        lately = last is not None and not last.stopped and store.now - last.time < NFS_LAG + 30
        if job.state == "FORGOTTEN" and lately:
            return record
        if job.state in TO_RUN and seen:
            if lately and on_network_file_system(store.deck.path):
                return record
            return _end_attempt(store, record, requeued(output), detached=False)
        if _files_may_lag(store, job):
            return record
        if remote.withdrawn and job.state == "CANCELLED":  # by us, just as it started
            job = job._replace(state="REQUEUED", reason="REQUEUED")
        return _end_attempt(store, record, job, detached=True)
    if _files_may_lag(store, job):
        return record
    # Slurm cancels a job whose parent has failed there, which for us is blocked or still waiting.
    forsaken = job.reason == "DependencyNeverSatisfied" or lost_a_parent(record, store.record)
    if remote.withdrawn or record.state in (*ENDED, "blocked") or forsaken:
        return store.save(detach(store, record))
    # Slurm forgets a job that it cancelled while pending, and such a job leaves no output.
    if job.state == "CANCELLED" or (job.state == "FORGOTTEN" and not output):
        stopped = transitions.stop(detach(store, record), "cancel", store.now)
        return store.save(stopped._replace(reason="cancelled in Slurm, from outside gpudeck"))
    ran = bool(record.attempts) and record.attempt.remote_id == remote.id
    if ran or DECLINED_NOTE in output or BEGUN_NOTE in output or job.state == "PREEMPTED":
        return store.save(detach(store, record))  # it is still to run, so it is submitted again
    # The batch script ended before our supervisor began, as when a set-up line fails.
    evidence = output.strip().rpartition("\n")[2] or f"Slurm says {job.state}."
    advice = "Check the target's `setup` lines, and that the nodes can see this Python and home."
    began = os.path.exists(output_path(store.deck, remote.token, remote.task))
    if record.spec.script and job.state == "FAILED" and not began:
        note = "Slurm could not start the script"
        advice = "Check that the node can open its --output, --error and --input files."
        why = Diagnosis("missing_file", f"{note}.", None, advice)
        return fail_unstarted(store, record, Status(0, stopped=why.cause, note=note), why)
    result = verdict(record, Status(store.now), job, store.now)
    return fail_unstarted(store, record, result, Diagnosis("exception", evidence, None, advice))


def _follow_suspension(store: Transaction, record: Record, suspended: bool) -> Record:
    """Show a running job as paused for as long as Slurm has it suspended."""
    assert record.remote is not None
    remote = record.remote
    if suspended and record.state == "running" and not record.stop:
        record = record._replace(state="paused", reason="suspended by Slurm")
    elif suspended or not remote.suspended:
        return record
    elif record.state == "paused":
        record = record._replace(state="running", reason=None)
    return store.save(record._replace(remote=remote._replace(suspended=suspended)))


def lost_a_parent(record: Record, find: Callable[[int], Record | None]) -> bool:
    """Say whether Slurm waits for a submission of a parent that has since been given up."""
    for job, slurm_id in record.remote.parents.items() if record.remote else ():
        parent = find(int(job))
        if (
            parent
            and parent.state not in ENDED
            and (parent.remote and parent.remote.id) != slurm_id
        ):
            return True
    return False


def fail_unstarted(store: Transaction, record: Record, result: Status, why: Diagnosis) -> Record:
    """Give a job that never reached its supervisor an attempt that shows what happened."""
    assert record.remote is not None
    result, why = secrets_of(store.deck, record.spec).mask((result, why))
    attempt = AttemptRecord(len(record.attempts) + 1, "", "", store.now, remote_id=record.remote.id)
    record = transitions.start(record._replace(ready=True), attempt)
    folder = AttemptFolder.latest(store.deck, record)
    folder.create()
    with open(folder.log, "w", errors="surrogateescape") as log:
        log.write(batch_output(store.deck, record) or f"gpudeck: {why.evidence}\n")
    result = result._replace(
        time=store.now, summary=RunSummary(diagnosis=result.summary.diagnosis or why)
    )
    folder.write("result", result.to_json())
    record = store.save(detach(store, transitions.conclude(record, result)))
    hold_failing_sweep(store, record)
    return record


def detach(store: Transaction, record: Record) -> Record:
    """Return the record without its submission, and move the batch output to the job's folder."""
    if record.remote is not None:
        path = output_path(store.deck, record.remote.token, record.remote.task)
        keep = os.link if record.remote.packed else shutil.move  # other points still need it
        with suppress(OSError):
            keep(path, f"{store.deck.jobs}/{record.id}/slurm-{record.remote.id}.out")
    return record._replace(remote=None)


def _end_attempt(store: Transaction, record: Record, job: SlurmJob, *, detached: bool) -> Record:
    folder = AttemptFolder.latest(store.deck, record)
    result = verdict(record, folder.status() or Status(store.now), job, store.now)
    folder.write("result", result.to_json())
    record = transitions.conclude(record, result)
    record = store.save(detach(store, record) if detached else record)
    hold_failing_sweep(store, record)
    return record


def _files_may_lag(store: Transaction, job: SlurmJob) -> bool:
    recent = job.ended_at is not None and store.now - job.ended_at < NFS_LAG
    return (
        job.state in ("COMPLETED", "FAILED") and recent and on_network_file_system(store.deck.path)
    )
