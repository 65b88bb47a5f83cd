"""What a snapshot adds to a job, beside the time that importing torch takes."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.queue import ms
from benchmarks.support.scratch import scratch_deck
from benchmarks.table import Row
from gpudeck import Deck

MODULES = 200
DATA_FILES = 60_000
SCRIPTS = {"empty.py": "import lab.m0", "torch_job.py": "import lab.m0, torch"}


def _make_project(root: Path) -> None:
    (root / "lab").mkdir(parents=True)
    for n in range(MODULES):
        (root / f"lab/m{n}.py").write_text(f"def f(x):\n    return x + {n}\n" * 100)
    for name, text in {**SCRIPTS, ".gitignore": "data/\n__pycache__/"}.items():
        (root / name).write_text(text)
    git = ["git", "-C", str(root), "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Work"]):
        subprocess.run([*git, *words], check=True)


def _add_data(root: Path) -> None:
    (root / "data").mkdir()
    for n in range(DATA_FILES):
        (root / f"data/{n}.png").write_bytes(b"x")


def _job_times(deck: Deck, root: Path, script: str, pairs: int) -> tuple[float, float]:
    """Return a plain job's median time, and the median that a snapshot adds to it, in turns."""
    command = [sys.executable, script]
    taken: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(pairs):
        for snapshot, times in taken.items():
            job = deck.run(command, cwd=root, gpus=0, snapshot=snapshot, hold=True)
            time.sleep(0.2)  # for the daemon to read it
            deck.release(job)
            (job,) = deck.wait(job)
            assert job.state == "done" and job.started_at and job.ended_at
            times.append(job.ended_at - job.started_at)
    added = (frozen - plain for plain, frozen in zip(taken[False], taken[True], strict=True))
    return statistics.median(taken[False]), statistics.median(added)


def measure() -> list[Row]:
    with scratch_deck() as (deck, folder):
        _make_project(root := folder / "project")
        _, without_data = _job_times(deck, root, "empty.py", 21)
        _add_data(root)
        empty, with_data = _job_times(deck, root, "empty.py", 21)
        whole, added = _job_times(deck, root, "torch_job.py", 31)
    torch = whole - empty
    return [
        Row(
            "Added to a job that imports torch",
            f"{ms(added)}, {added / torch:.1%}",
            f"Importing torch: {ms(torch)}",
            "Under 5%",
            added < 0.05 * torch,
        ),
        Row(
            f"Added to an empty job, beside {DATA_FILES:,} data files",
            ms(with_data),
            f"Beside none: {ms(without_data)}",
            "Under 0.1 µs more for each file",
            with_data - without_data < DATA_FILES * 1e-7,
        ),
    ]
