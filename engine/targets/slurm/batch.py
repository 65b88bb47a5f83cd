"""Supervises one attempt inside its allocation, as the program that the batch script runs.

It exits with 0 only if the job is done, since that is what Slurm's `afterok` goes by.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.model.state import STARTED, Outcome, State, outcome_of
from gpudeck.engine.supervisor.attempt import Supervisor
from gpudeck.engine.supervisor.sleeper import reset_signals
from gpudeck.engine.targets.slurm.allocation import Allocation, NodeGpus
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.paths import news_folder
from gpudeck.engine.targets.slurm.script import DECLINED_NOTE, batch_output
from gpudeck.engine.targets.slurm.verdicts import requeued, verdict

DECLINED = 75  # the exit code of an allocation that had nothing to run


def main() -> NoReturn:
    deck, token, jobs = DeckFolder(sys.argv[1]), sys.argv[2], sys.argv[3:]
    task = os.environ.get("SLURM_ARRAY_TASK_ID") if len(jobs) > 1 else None
    slurm_id = os.environ["SLURM_JOB_ID"]
    if task is not None:
        slurm_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    reset_signals()
    signal.signal(signal.SIGUSR1, lambda *_: None)
    record = _ready_record(deck, int(jobs[int(task or 0)]), token, slurm_id)

    node = NodeGpus(record)
    record = transitions.start(record, node.attempt(len(record.attempts) + 1, slurm_id))
    folder = AttemptFolder.latest(deck, record)
    folder.create()
    folder.write("start", record.attempt._asdict())
    _tell_daemon(deck, record)
    result = Supervisor(Allocation(deck, record, node)).run()
    _tell_daemon(deck, record)
    if result is None or result.stopped == "signal":
        sys.exit(1)
    ended = transitions.conclude(record, result)
    if ended.state == "queued":  # the same Slurm job again, so that its dependants keep waiting
        with suppress(SlurmError):  # failing that, the daemon submits a new one
            call(["scontrol", "requeue", slurm_id], os.environ)
            time.sleep(60)  # until Slurm ends us
    sys.exit(0 if ended.state == "done" else result.exit_code or 1)


def _ready_record(deck: DeckFolder, job: int, token: str, slurm_id: str) -> Record:
    """Return the job's record, ready to start, or exit if the job should no longer run.

    Slurm decides when a job may start, and the job folders whether it still should.
    """
    record = _current(deck, job)
    if not (record and record.remote and record.remote.token == token) or record.remote.withdrawn:
        _decline("this submission was withdrawn")
    if record.remote.id not in (None, slurm_id):
        _decline("it was submitted twice")
    handed = record.remote.parents
    if record.state in STARTED:
        folder, now = AttemptFolder.latest(deck, record), time.time()
        result = verdict(
            record, folder.status() or Status(now), requeued(batch_output(deck, record)), now
        )
        folder.write("result", result.to_json())
        record = replay(deck, record)
    parents: dict[int, Outcome] = {}
    for need in record.spec.needs:
        for parent in filter(None, (_current(deck, job) for job in need.jobs)):
            # Slurm has seen its submission end, though a killed job cannot write that down.
            over = parent.remote and parent.remote.id == handed.get(str(parent.id), "")
            known = outcome_of(parent.state, parent.reason)
            guess: State = "done" if need.mode == "done" else "failed"
            parents[parent.id] = guess if over and parent.state in STARTED else known
    record = transitions.settle(record._replace(ready=False), parents, time.time())
    if not record.ready or os.path.exists(f"{deck.requests}/cancel-{job}"):
        _decline(f"the job is {record.state}")
    return record


def _current(deck: DeckFolder, job: int) -> Record | None:
    record = JobFolder(deck, job).read()
    return record and replay(deck, record)


def _decline(why: str) -> NoReturn:
    print(DECLINED_NOTE, why, flush=True)
    sys.exit(DECLINED)


def _tell_daemon(deck: DeckFolder, record: Record) -> None:
    """Mark this job as changed, so that the daemon reads only its folder."""
    with suppress(OSError):
        os.close(os.open(f"{news_folder(deck)}/{record.id}", os.O_WRONLY | os.O_CREAT, 0o600))
