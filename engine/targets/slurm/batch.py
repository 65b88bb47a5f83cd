"""Supervises one attempt inside its allocation, as the program that the batch script runs.

It exits with 0 only if the job is done, since that is what Slurm's `afterok` goes by.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes.gpus import GpuProbe
from gpudeck.engine.supervisor.attempt import Supervisor
from gpudeck.engine.supervisor.sleeper import reset_signals
from gpudeck.engine.targets.slurm.allocation import Allocation, NodeGpus
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.paths import news_folder
from gpudeck.engine.targets.slurm.readiness import Declined, ready_record
from gpudeck.engine.targets.slurm.script import DECLINED_NOTE, mark_output
from gpudeck.engine.targets.slurm.script_allocation import ScriptAllocation

DECLINED = 75  # the exit code of an allocation that had nothing to run


def main() -> NoReturn:
    deck, token, jobs = DeckFolder(sys.argv[1]), sys.argv[2], sys.argv[3:]
    # A script's array has ids of its own, and names each job as TASK=JOB.
    named = (job.rpartition("=") for job in jobs)
    by_task = {task or str(position): job for position, (task, _, job) in enumerate(named)}
    task = os.environ.get("SLURM_ARRAY_TASK_ID") if len(jobs) > 1 or "=" in jobs[0] else None
    slurm_id = os.environ["SLURM_JOB_ID"]
    if task is not None:
        slurm_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    try:
        record = ready_record(deck, int(by_task[task or "0"]), token, slurm_id)
    except Declined as why:
        print(DECLINED_NOTE, why, flush=True)
        sys.exit(DECLINED)

    site = ScriptAllocation if record.spec.script else Allocation
    record, result = run_attempt(deck, record, slurm_id, site)
    if result is None or result.stopped == "signal":
        sys.exit(1)
    ended = transitions.conclude(record, result)
    if ended.state == "queued":  # the same Slurm job again, so that its dependants keep waiting
        with suppress(SlurmError):  # failing that, the daemon submits a new one
            call(["scontrol", "requeue", slurm_id], os.environ)
            reset_signals()
            time.sleep(60)  # until Slurm ends us
    sys.exit(0 if ended.state == "done" else result.exit_code or 1)


def run_attempt(
    deck: DeckFolder,
    record: Record,
    slurm_id: str,
    site: Callable[[DeckFolder, Record, NodeGpus], Allocation] = Allocation,
    probe: GpuProbe | None = None,
) -> tuple[Record, Status | None]:
    """Run the next attempt of a ready job in this process, and return it with its result."""
    node = NodeGpus(record, probe)
    record = transitions.start(record, node.attempt(len(record.attempts) + 1, slurm_id))
    folder = AttemptFolder.latest(deck, record)
    folder.create()
    mark_output(deck, record)
    folder.write("start", record.attempt._asdict())
    with suppress(OSError):
        folder.write("granted", {"memory": _granted_memory()})
    _tell_daemon(deck, record)
    result = Supervisor(site(deck, record, node)).run()
    _tell_daemon(deck, record)
    return record, result


def _granted_memory() -> int | None:
    """Return the RAM that Slurm gave the job on this node, which may be the site's default."""

    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0

    shares = (number(f"MEM_PER_{each}") * number(f"{each}S_ON_NODE") for each in ("CPU", "GPU"))
    return (number("MEM_PER_NODE") or max(shares)) << 20 or None


def _tell_daemon(deck: DeckFolder, record: Record) -> None:
    """Mark this job as changed, so that the daemon reads only its folder."""
    with suppress(OSError):
        os.close(os.open(f"{news_folder(deck)}/{record.id}", os.O_WRONLY | os.O_CREAT, 0o600))
