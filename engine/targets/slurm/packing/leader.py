"""Keeps a pack's slots running, as the program that its batch script runs."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import NoReturn

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.supervisor.signal_relay import signals_to_relay
from gpudeck.engine.supervisor.sleeper import Sleeper, reset_signals
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.clock import standing
from gpudeck.engine.targets.slurm.packing.tickets import Tickets
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.verdicts import verdict

SLOT_MODULE = "gpudeck.engine.targets.slurm.packing.slot"
OUT_OF_TIME = 76  # the exit code of a slot that has left points for another allocation
# They describe the whole pack, and srun would apply them to one step.
_OF_THE_PACK = ("SLURM_MEM_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_NTASKS_PER_SOCKET")


def main() -> NoReturn:
    tickets, slurm_id = Tickets(DeckFolder(sys.argv[1]), sys.argv[2]), os.environ["SLURM_JOB_ID"]
    tickets.begin_anew()
    codes = _run_slots(tickets, slurm_id, gpus=sys.argv[3])
    if codes is not None and OUT_OF_TIME in codes and _has_work(tickets):
        with suppress(SlurmError):  # failing that, the daemon submits a new one
            call(["scontrol", "requeue", slurm_id], os.environ)
            reset_signals()
            time.sleep(60)  # until Slurm ends us
    sys.exit(0 if codes and codes <= {0, OUT_OF_TIME} else 1)


def _run_slots(tickets: Tickets, slurm_id: str, gpus: str) -> set[int] | None:
    """Return the exit codes of the slots, or None if Slurm is ending the allocation."""
    sleeper = Sleeper((signal.SIGCHLD, *signals_to_relay()))
    slots = dict(_start_slot(tickets, gpus) for _ in range(int(os.environ["SLURM_NTASKS"])))
    codes, ending = set[int](), False
    while slots:
        sleeper.sleep(60)
        for name, process in list(slots.items()):
            if (code := process.poll()) is None:
                continue
            del slots[name]
            tickets.mark_late()
            if code not in (0, OUT_OF_TIME) and not ending:
                found = standing(slurm_id)
                ending = found is None or found.is_ending
                # Only a slot that got as far as a point is replaced, so this cannot go on for ever.
                if not ending and _settle_points_of(tickets, name):
                    slots.update([_start_slot(tickets, gpus)])
                    continue
            codes.add(code)
    return None if ending else codes


def _start_slot(tickets: Tickets, gpus: str) -> tuple[str, subprocess.Popen[bytes]]:
    # For a step, --exclusive means "only what it asks for", also before there was --exact.
    srun = ["srun", "--nodes=1", "--ntasks=1", "--exclusive", "--export=ALL", "--job-name=slot"]
    cpus = os.environ.get("SLURM_CPUS_PER_TASK")
    srun.append(f"--gpus-per-task={gpus}" if gpus else "--gres=none")
    srun += [f"--cpus-per-task={cpus}"] if cpus else []
    if not {"SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"} & os.environ.keys():
        srun.append("--mem=0")  # or the first step would keep the node's memory from the others
    name = os.urandom(6).hex()
    return name, subprocess.Popen(
        [*srun, *module_command(SLOT_MODULE, tickets.deck.path, tickets.token, name)],
        stdin=subprocess.DEVNULL,
        env={key: value for key, value in os.environ.items() if key not in _OF_THE_PACK},
        start_new_session=True,  # srun answers a signal to our group by killing its task
    )


def _settle_points_of(tickets: Tickets, slot: str) -> bool:
    """End the attempt that a dead slot was running, and say whether there was one."""
    found = False
    for job in (job for job, holder in tickets.holders().items() if holder == slot):
        stored = JobFolder(tickets.deck, job).read()
        if not (stored and stored.remote and stored.remote.token == tickets.token):
            continue
        if (record := replay(tickets.deck, stored)).state in STARTED:
            folder, now = AttemptFolder.latest(tickets.deck, record), time.time()
            result = verdict(record, folder.status() or Status(now), SlurmJob("", "FAILED"), now)
            folder.write("result", result.to_json())
            found = True
        tickets.give_back(job)
    return found


def _has_work(tickets: Tickets) -> bool:
    stored = filter(None, (JobFolder(tickets.deck, job).read() for job in tickets.free()))
    return any(replay(tickets.deck, record).state == "queued" for record in stored)
