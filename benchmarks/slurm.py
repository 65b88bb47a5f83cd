"""A login node with many plain jobs, on a real two-node Slurm: the first paint, and the calls."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.support.queues import Gpudeck
from benchmarks.table import Row
from tests.support.slurm import Sandbox, count_calls, sandbox, sbatch

PLAIN, OWN = 2000, 1000
POLL = 10  # seconds, a sixth of the default, so that a run sees several rounds
WINDOW = 6 * POLL
SLOW_ANSWER = 3  # seconds that squeue takes, as on a busy cluster


@contextmanager
def login_node(cluster: Sandbox, settings: str) -> Iterator[tuple[Gpudeck, list[str]]]:
    """Yield a new deck whose calls to Slurm are noted, and the command of a tmux of its own."""
    with tempfile.TemporaryDirectory(prefix="gpudeck-bench-") as name:
        folder = Path(name)
        count_calls(folder / "bin")
        (folder / "config.yaml").write_text(settings)
        path = f"{folder}/bin:{os.environ['PATH']}"
        queue = Gpudeck(folder, **{**cluster.variables, "PATH": path})
        tmux = ["tmux", "-S", str(folder / "tmux")]
        try:
            yield queue, tmux
        finally:
            subprocess.run([*tmux, "kill-server"], capture_output=True)
            queue.close()


def open_console(queue: Gpudeck, tmux: list[str]) -> None:
    queue.call(*tmux, "new-session", "-d", "-x", "120", "-y", "40", queue.program)


def first_paint(cluster: Sandbox) -> list[Row]:
    with login_node(cluster, "{}") as (queue, tmux):
        answers = queue.folder / "answers"
        (queue.folder / "bin/squeue.hook").write_text(
            f'sleep {SLOW_ANSWER}; "$real" "$@"; date +%s.%N >> {answers}; exit'
        )

        def shown_at(text: str) -> float:
            while text not in queue.call(*tmux, "capture-pane", "-p"):
                time.sleep(0.02)
            return time.time()

        start = time.time()
        open_console(queue, tmux)
        painted, listed = shown_at("Queue"), shown_at(f"{PLAIN:,} held")
        answered = float(answers.read_text().split()[0])
    beside = f"Slurm answered after {answered - start:.1f} s"
    what = f"First paint on a login node with {PLAIN:,} plain jobs"
    late = listed - answered
    return [
        Row(what, f"{painted - start:.2f} s", beside, "before Slurm answers", painted < answered),
        Row("From Slurm's answer to the jobs on screen", f"{late:.2f} s", "", "1 s", late < 1),
    ]


def calls_in_window(cluster: Sandbox, jobs: int, consoles: int) -> int:
    settings = f"{{target: c, targets: {{c: {{poll: {POLL}, sbatch: --begin=now+1day}}}}}}"
    with login_node(cluster, settings) as (queue, tmux):
        points = ",".join(map(str, range(jobs)))
        queue.call(queue.program, "run", "--sweep", f"n={points}", "--", "echo", "${n}")
        for _ in range(consoles):
            open_console(queue, tmux)
        while queue.call(queue.program, "ls").count("may not start yet") < jobs:
            time.sleep(1)
        log = queue.folder / "bin" / "calls"
        seen = log.stat().st_size
        while log.stat().st_size == seen:
            time.sleep(0.1)
        time.sleep(POLL / 2)  # so that the window's edges fall between rounds
        before = len(log.read_text().split("\n"))
        time.sleep(WINDOW)
        calls = len(log.read_text().split("\n")) - before
        assert queue.call(*tmux, "list-sessions").count("\n") == consoles
        return calls


def measure() -> list[Row]:
    what = f"Slurm calls in {WINDOW // POLL} intervals: {PLAIN:,} plain jobs, {OWN:,} of our own"
    what += " and two consoles"
    if not shutil.which("slurmdbd", path=f"{os.environ['PATH']}:/usr/sbin"):
        return [Row(what, "Slurm is not installed", "", "as with one of each", None)]
    with sandbox(accounting=True) as cluster:
        sbatch(cluster, "true", "--hold")
        one = calls_in_window(cluster, 1, 1)
        for _ in range(PLAIN - 1):
            sbatch(cluster, "true", "--hold")
        rows = first_paint(cluster)
        many = calls_in_window(cluster, OWN, 2)
    return [*rows, Row(what, str(many), f"one of each: {one}", "the same", many == one)]
