"""A sweep of short points on a real two-node Slurm: packed, and as a plain array."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.support.queues import Gpudeck
from benchmarks.table import Row
from tests.support.slurm import sandbox

POINTS, GPUS = 200, 8
# The sandbox otherwise schedules more eagerly than Slurm does.
DEFAULT_INTERVALS = "SchedulerParameters=batch_sched_delay=3,sched_interval=60,bf_interval=30"


def wait_for_marks(folder: Path, points: int) -> list[str]:
    """The Slurm job that each point ran in, once all have ended."""
    while len(marks := [mark.read_text() for mark in folder.iterdir()]) < points or "" in marks:
        time.sleep(0.25)
    return marks


def point(number: str, folder: Path) -> str:
    return f"sleep 1; echo $SLURM_JOB_ID > {folder}/{number}"


def array(cluster, points: int) -> float:
    with tempfile.TemporaryDirectory(prefix="gpudeck-bench-") as name:
        options = f"--array=1-{points}", "--gres=gpu:1", "--output=/dev/null"
        started = time.monotonic()
        cluster.call("sbatch", *options, "--wrap", point("$SLURM_ARRAY_TASK_ID", Path(name)))
        wait_for_marks(Path(name), points)
        return time.monotonic() - started


def packed(cluster, points: int) -> tuple[float, int]:
    """The time until gpudeck shows every point as done, and the number of allocations."""
    with tempfile.TemporaryDirectory(prefix="gpudeck-bench-") as name:
        marks = Path(name, "marks")
        marks.mkdir()
        queue = Gpudeck(Path(name), **cluster.variables)
        options = "--target=slurm", "--gpus=1", f"--pack={GPUS}"
        sweep = f"--sweep=n={','.join(map(str, range(points)))}"
        try:
            started = time.monotonic()
            queue.call(queue.program, "run", *options, sweep, "--shell", point("${n}", marks))
            queue.call(queue.program, "wait")
            return time.monotonic() - started, len(set(wait_for_marks(marks, points)))
        finally:
            queue.close()


def measure(points: int = POINTS) -> list[Row]:
    what = f"{points} one-second points on {GPUS} GPUs, packed"
    target = "1.5 times faster, in at most 2 allocations"
    if not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        return [Row(what, "Slurm is not installed", "", target, None)]
    with sandbox(extra=DEFAULT_INTERVALS) as cluster:
        ours, allocations = packed(cluster, points)
        cluster.reset()
        plain = array(cluster, points)
    shown = f"{ours:.0f} s, in {allocations} allocation{'s' * (allocations > 1)}"
    met = plain >= 1.5 * ours and allocations <= 2
    return [Row(what, shown, f"a plain array: {plain:.0f} s", target, met)]
