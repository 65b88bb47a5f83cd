"""A night of jobs on a stand-in driver, with one GPU that fails its jobs and one that is lost."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.support.queues import Gpudeck
from benchmarks.table import Row
from tests.support.decks import build_nvml

JOBS = int(os.environ.get("BENCHMARK_JOBS", 200))
FAULTY, LOST = 2, 5
# The driver says nothing of the faulty GPU. A job names its GPU by number or by UUID.
TRAIN = f"""
on() {{ case $CUDA_VISIBLE_DEVICES in $1 | GPU-fa4e000$1*) true;; *) false;; esac; }}
if on {FAULTY}; then
    echo "RuntimeError: CUDA error: an illegal memory access was encountered" >&2; exit 1
fi
if on {LOST} && [ "$(wc -l <finished)" -ge {JOBS // 2} ]; then
    mv lost.txt gpus.txt
    echo "RuntimeError: CUDA error: unspecified launch failure" >&2; exit 1
fi
sleep 0.5
echo "$GPUDECK_JOB_ID" >>finished
"""


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="gpudeck-bench-") as name:
        folder = Path(name)
        build_nvml(folder)
        (folder / "train.sh").write_text(TRAIN)
        (folder / "finished").touch()
        (folder / "gpus.txt").write_text("gpu\n" * 8)
        (folder / "lost.txt").write_text("gpu\n" * LOST + "gpu fail=GpuIsLost\ngpu\ngpu\n")
        queue = Gpudeck(folder, LD_LIBRARY_PATH=name, FAKE_NVML_FILE=f"{name}/gpus.txt")
        queue.environment.pop("CUDA_VISIBLE_DEVICES", None)
        try:
            start = time.monotonic()
            queue.add_many(["sh train.sh"] * JOBS)
            wait = [queue.program, "wait", "--timeout", "20m"]
            subprocess.run(wait, env=queue.environment, capture_output=True)
            took = time.monotonic() - start
            jobs = json.loads(queue.call(queue.program, "ls", "--all", "--json"))
            gpus = json.loads(queue.call(queue.program, "gpus", "--json"))
        finally:
            queue.call(queue.program, "daemon", "stop")
        finished = sorted(map(int, (folder / "finished").read_text().split()))
    done = sum(job["state"] == "done" for job in jobs)
    restarts = sum(job["attempt"] - 1 for job in jobs)
    out = [gpu["index"] for gpu in gpus if gpu["set_aside"] or gpu["error"]]
    return [
        Row(
            f"{JOBS} jobs on 8 GPUs, of which one is faulty and one is lost midway",
            f"{done} done after {restarts} restarts, in {took:.0f} s; GPUs {out} left out",
            "",
            "every job is done, once",
            done == JOBS and finished == list(range(1, JOBS + 1)) and out == [FAULTY, LOST],
        )
    ]
