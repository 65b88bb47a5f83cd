"""Reads the GPUs and memory of the plain job that someone looks at, with as few steps as can be.

Each reading is a step in the user's job, which loads the controller and stays in its accounts.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import threading
import time
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder, read_json
from gpudeck.engine.jobs.usage import UsageWriter
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.targets.slurm.paths import slurm_folder
from gpudeck.engine.targets.slurm.plain.listing import KEPT_FOR
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.steps import ON_NODE, run_inside

REST = 1.0  # seconds for which the cursor must stay on a job
SAME_JOB, LONGEST = 60.0, 600.0  # between readings of one job, growing while the cursor stays
ANY_JOB = 5.0  # between readings, whichever jobs and consoles they are for
TIMEOUT = 40.0

_in_view: dict[DeckFolder, tuple[int, float]] = {}  # the job, and since when


def measure_soon(deck: DeckFolder, job: SlurmJob) -> None:
    """Start a reading in the background if one is due. It goes to the job's folder."""
    if _in_view.get(deck, (0, 0))[0] != job.number:
        _in_view[deck] = job.number, time.time()
    if is_due(deck, job.number):
        threading.Thread(target=_measure, args=(deck, job), daemon=True).start()


def is_due(deck: DeckFolder, number: int) -> bool:
    """Say whether the job in view has been there long enough, and the last readings are old."""
    now, last = time.time(), _last_reading(deck)
    rested = now - _in_view[deck][1]
    interval = min(LONGEST, max(SAME_JOB, rested / 10))
    # A site that refuses two steps in a row refuses them all.
    gap = LONGEST if last.get("refusals", 0) > 1 else ANY_JOB
    tried = _changed_at(JobFolder(DeckFolder(slurm_folder(deck)), number).attempt(1).file("tried"))
    return rested >= REST and now - last.get("time", 0) >= gap and now - tried >= interval


def _measure(deck: DeckFolder, job: SlurmJob) -> None:
    folder = DeckFolder(slurm_folder(deck))
    attempt = JobFolder(folder, job.number).attempt(1)
    with suppress(OSError), open(deck.runtime("step.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.makedirs(attempt.path, 0o700, exist_ok=True)
        attempt.write("tried", time.time())
        refusals = 0.0
        try:
            answer = run_inside(job, module_command(ON_NODE, "measure"), TIMEOUT)
            found = json.loads(next(x for x in answer.splitlines() if x.startswith('{"host"')))
        except (UserError, StopIteration):
            refusals = _last_reading(deck).get("refusals", 0) + 1
        else:
            attempt.write("node", found)
            gpus = GpuReport.from_json(found["gpus"]).gpus
            held = sum(p.memory or 0 for gpu in gpus for p in gpu.processes if p.job)
            UsageWriter(attempt.file("usage")).add(
                time.time(), found["job_memory"], held or None, None
            )
        write_atomic(
            deck.runtime("step.json"), json.dumps({"refusals": refusals, "time": time.time()})
        )
        for name in os.listdir(folder.jobs):
            if _changed_at(f"{folder.jobs}/{name}/attempt-1") < time.time() - KEPT_FOR:
                shutil.rmtree(f"{folder.jobs}/{name}", ignore_errors=True)


def _last_reading(deck: DeckFolder) -> dict[str, float]:
    return read_json(deck.runtime("step.json")) or {}


def _changed_at(path: str) -> float:
    with suppress(OSError):
        return os.path.getmtime(path)
    return 0.0
