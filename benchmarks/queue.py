"""The queue, beside pueue (scripts/tools/pueue) and task-spooler (Debian's package).

gpudeck is installed as users install it, since an editable install slows and swells every Python.
"""

import atexit
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path

from benchmarks.support.queues import Gpudeck, Pueue, Queue, TaskSpooler
from benchmarks.table import Row
from gpudeck.engine.scheduling.inputs import Demand, Machine, RunningJob, Slot, WaitingJob
from gpudeck.engine.scheduling.scheduler import schedule
from tests.support.decks import build_nvml
from tests.test_upgrade import Installation, present_source

QUEUES = [Gpudeck, *(peer for peer in (Pueue, TaskSpooler) if peer.program)]
GATE = "while [ ! -e go ]; do sleep 0.01; done"
JOBS = 200
REST = 30.0


@cache
def installed() -> Installation:
    scratch = Path(tempfile.mkdtemp(prefix="gpudeck-bench-"))
    atexit.register(shutil.rmtree, scratch)
    installation = Installation(scratch / "venv")
    installation.install(present_source(scratch / "source"))
    return installation


@contextmanager
def opened(kind: type, **variables: str) -> Iterator[Queue]:
    if kind is Gpudeck:
        variables["program"] = str(installed().folder / "bin/gpudeck")
    with tempfile.TemporaryDirectory(prefix="gpudeck-bench-") as folder:
        queue = kind(Path(folder), **variables)
        try:
            queue.add(GATE)  # holds the one slot
            yield queue
        finally:
            queue.close()
            (queue.folder / "go").touch()
            time.sleep(0.1)


def timed(work: Callable[[], object], times: int = 1) -> float:
    lengths = []
    for _ in range(times):
        start = time.perf_counter()
        work()
        lengths.append(time.perf_counter() - start)
    return statistics.median(lengths)


def beside_python(work: Callable[[], object]) -> tuple[float, float]:
    """Medians, taken in turn so that both see the same load."""
    bare = [installed().python, "-c", "pass"]
    pairs = [
        (timed(work), timed(lambda: subprocess.run(bare, capture_output=True))) for _ in range(40)
    ]
    return tuple(map(statistics.median, zip(*pairs, strict=True)))


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def peers(figures: dict[str, float], show: Callable[[float], str] = ms) -> str:
    return ", ".join(
        f"{name} {show(value)}" for name, value in figures.items() if name != "gpudeck"
    )


def throughput() -> list[Row]:
    gaps, totals = {}, {}
    for kind in QUEUES:
        with opened(kind) as queue:
            stamps = queue.folder / "stamps"
            stamps.touch()
            queue.add_many(["date +%s.%N >> stamps"] * JOBS)
            (queue.folder / "go").touch()
            start = time.time()
            while len(times := stamps.read_text().split()) < JOBS:
                time.sleep(0.2)
        # From one job's stamp to the next: the gap, and one start of `sh` and `date`.
        gaps[kind.name] = statistics.median(float(b) - float(a) for a, b in pairwise(times))
        totals[kind.name] = float(times[-1]) - start
    gap, spooler = gaps["gpudeck"], gaps.get("task-spooler")
    return [
        Row(
            "From one job to the next, median",
            ms(gap),
            peers(gaps),
            "8 ms, or 2 x task-spooler's if more",
            gap <= max(0.008, 2 * (spooler or 0)),
        ),
        Row(
            f"{JOBS} empty jobs through one slot",
            ms(totals["gpudeck"]),
            peers(totals),
            "pueue's / 8",
            totals["gpudeck"] * 8 <= totals["pueue"] if "pueue" in totals else None,
        ),
    ]


def submitting() -> list[Row]:
    one, pythons, thousand = {}, {}, {}
    for kind in QUEUES:
        with opened(kind) as queue:
            one[kind.name], pythons[kind.name] = beside_python(lambda: queue.add("true"))
        with opened(kind) as queue:
            thousand[kind.name] = timed(lambda: queue.add_many([f"echo {n}" for n in range(1000)]))
    ours, bare = one["gpudeck"], pythons["gpudeck"]
    return [
        Row(
            "One `run`",
            f"{ms(ours)}, {ours / bare:.1f} x Python",
            f"{peers(one)}, bare Python {ms(bare)}",
            "5 x Python",
            ours <= 5 * bare,
        ),
        Row(
            "Queue 1,000 commands",
            ms(thousand["gpudeck"]),
            peers(thousand),
            "faster than both",
            min(thousand, key=thousand.get) == "gpudeck" if len(QUEUES) == 3 else None,
        ),
    ]


def listing() -> list[Row]:
    with opened(Gpudeck) as queue:
        queue.add_many(["true"] * 10_000)
        queue.call(queue.program, "cancel", "--state", "queued")
        ours, bare = beside_python(lambda: queue.call(queue.program, "ls"))
    figure = f"{ms(ours)}, {ours / bare:.1f} x Python"
    return [
        Row(
            "`ls`, 10,000 in history",
            figure,
            f"bare Python {ms(bare)}",
            "7 x Python",
            ours <= 7 * bare,
        )
    ]


def scheduling() -> list[Row]:
    rng, size = random.Random(0), 80 << 30
    machine = Machine(
        tuple(Slot(f"g{i}", i, "A100", size, size) for i in range(16)), 64, 1 << 40, 64
    )
    running = [RunningJob(-i, 0, Demand(gpus=1), (f"g{i}",), ends_at=600 * i) for i in range(12)]

    def one_pass(count: int) -> float:
        def demand() -> Demand:
            share = rng.choice((None, None, 10 << 30, 30 << 30))
            limit = rng.choice((None, 600, 7200))
            return Demand(
                rng.choice((1, 1, 2, 4, 8)), share, group=f"g{rng.randrange(5)}", time=limit
            )

        queue = [WaitingJob(job, rng.randrange(5), demand(), 1) for job in range(1, count + 1)]
        return timed(lambda: schedule(queue, running, machine, 2), 7)

    small, large = one_pass(10_000), one_pass(100_000)
    return [
        Row(
            "A scheduling pass: 10,000 waiting in 180 shapes, 16 GPUs",
            f"{ms(small)}; {ms(large)} for 100,000",
            "",
            "50 ms; n log n",
            small <= 0.05 and large <= small * 12.5,
        )
    ]


def resting() -> list[Row]:
    """One job runs and ten wait. gpudeck watches 8 GPUs through pynvml and a stand-in driver."""
    costs = {}
    with tempfile.TemporaryDirectory() as driver:
        build_nvml(Path(driver))
        scenario = Path(driver, "gpus.txt")
        scenario.write_text("gpu\n" * 8)
        nvml = {
            "LD_LIBRARY_PATH": driver,
            "FAKE_NVML_FILE": str(scenario),
            "CUDA_VISIBLE_DEVICES": "0",
        }
        for kind in QUEUES:
            with opened(kind, **(nvml if kind is Gpudeck else {})) as queue:
                queue.add_many(["sleep 60", *["true"] * 10])
                (queue.folder / "go").touch()
                time.sleep(10)
                found = queue.processes()
                before = [cpu_seconds(process.pid) for process in found]
                time.sleep(REST)
                for process, used in zip(found, before, strict=True):
                    cpu = (cpu_seconds(process.pid) - used) / REST * 100
                    role = "supervisor" if process.name().startswith("gpudeck#") else kind.name
                    memory = process.memory_full_info()
                    size = memory.uss if role == "supervisor" else memory.pss
                    total = costs.get(role, (0, 0))
                    costs[role] = total[0] + size / 1e6, total[1] + cpu

    def show(cost: tuple[float, float]) -> str:
        return f"{cost[0]:.0f} MB, {cost[1]:.2f}% CPU"

    supervisor, daemon = costs.pop("supervisor"), costs["gpudeck"]
    return [
        Row(
            "At rest: daemon, launcher and GPU probe together (PSS)",
            show(daemon),
            peers(costs, show),
            "32 MB, 0.2%",
            daemon[0] <= 32 and daemon[1] <= 0.2,
        ),
        Row(
            "At rest: a supervisor (its own pages)",
            show(supervisor),
            "",
            "15 MB, 1%",
            supervisor[0] <= 15 and supervisor[1] <= 1,
        ),
    ]


def cpu_seconds(pid: int) -> float:
    """Finer than the 10 ms ticks of /proc/PID/stat."""
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def measure() -> list[Row]:
    return [
        row for part in (throughput, submitting, listing, scheduling, resting) for row in part()
    ]
