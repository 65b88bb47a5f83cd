"""What following a job costs its supervisor, and how long `inspect` takes."""

import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from benchmarks.table import Row
from gpudeck.engine.readers.past.reading import read_past_run
from gpudeck.engine.readers.summary.run_reader import RunReader

SECONDS = 60  # of a job's life, simulated with one poll each
NOISE = "2031-01-01 10:00:00,000 - loader - INFO - shard 17 of the corpus is ready for use\n"
_GROWTH = """
import sys
from gpudeck.engine.readers.summary.run_reader import RunReader
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
reader = RunReader(log=sys.argv[1] + "/log", events=None, output=sys.argv[1], cwd="/",
                   history=sys.argv[1] + "/history", select=None)
reader.poll(0)
reader.finish(exit_code=1, signal=None)
print((peak() - before) / 1024)
"""


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return [_empty_job(folder), *_following(folder), *_worst_case(folder), _inspect(folder)]


def _reader(folder: Path) -> RunReader:
    (folder / "out").mkdir(exist_ok=True)
    log, events, history = (str(folder / name) for name in ("log", "events", "history"))
    return RunReader(
        log=log, events=events, output="out", cwd=str(folder), history=history, select=None
    )


def _trainer(step: int) -> str:
    """What the Trainer prints for a step when it logs every one."""
    bar = f"\r 10%|█         | {step}/900000 [10:00<59:00, 10.00it/s]"
    logged = {"loss": f"{1 + 1 / step:.4}", "learning_rate": "1e-05", "epoch": f"{step / 1e5:.4}"}
    return f"{bar}\r{' ' * 60}\r{logged}\n{bar}"


def _empty_job(folder: Path) -> Row:
    def job() -> None:
        reader = _reader(folder)
        reader.poll(0)
        reader.finish(exit_code=0, signal=None)

    (folder / "log").touch()
    cost = timeit.timeit(job, timer=time.process_time, number=500) / 500 * 1000
    return Row("Open, poll and finish an empty job", f"{cost:.2f} ms", "", "1 ms", cost < 1)


def _following(folder: Path) -> list[Row]:
    def flood(line: str) -> str:
        return line * (10_000_000 // len(line))

    noise, metrics = flood(NOISE), flood("step 5 | loss 2.345 | lr 1e-4 | norm 0.5\n")
    cases: dict[str, Callable[[int], str]] = {
        "the Trainer logging 10 steps a second": lambda second: "".join(
            _trainer(second * 10 + n + 1) for n in range(10)
        ),
        "10 MB/s of other text": lambda _: noise,
        "10 MB/s of metric lines": lambda _: metrics,
    }
    rows = []
    for name, written in cases.items():
        (folder / "log").write_text("")
        reader, spent = _reader(folder), []
        for second in range(SECONDS):
            with (folder / "log").open("a") as log:
                log.write(written(second))
            start = time.process_time()
            reader.poll(second)
            spent.append(time.process_time() - start)
        steady = 100 * sum(spent[SECONDS // 2 :]) / (SECONDS // 2)  # once the reserve is used up
        ours = f"{steady:.2f}% of a core; longest poll {max(spent) * 1000:.0f} ms"
        rows.append(Row(f"Following {name}", ours, "", "1%", steady <= 1))
    return rows


def _worst_case(folder: Path) -> list[Row]:
    with (folder / "log").open("w") as log:
        log.write("x" * 100_000_000 + "\n")
        log.writelines(_trainer(step) for step in range(1, 50_000))
        log.write("\nValueError: the end\n")
    history = [{"step": n, "loss": 1 / (n + 1), "eval_loss": 1 / (n + 1)} for n in range(100_000)]
    state = {"global_step": 100_000, "log_history": history}
    (folder / "trainer_state.json").write_text(json.dumps(state, indent=2))
    grown = float(subprocess.check_output([sys.executable, "-c", _GROWTH, str(folder)]))
    reader, start = _reader(folder), time.process_time()
    reader.finish(exit_code=1, signal=None)
    spent = time.process_time() - start
    name = "Memory for a 100 MB line and a state file of 100,000 entries"
    return [
        Row(name, f"{grown:.1f} MB", "", "15 MB", grown < 15),
        Row("Diagnosing an unread 110 MB log", f"{spent:.2f} s", "", "", None),
    ]


def _inspect(folder: Path) -> Row:
    (folder / "log").write_text("".join(_trainer(step) for step in range(1, 50_001)))
    start = time.process_time()
    rows = len(read_past_run(str(folder / "log")).history)
    spent, size = time.process_time() - start, (folder / "log").stat().st_size
    return Row(
        f"Reading a past {size / 1e6:.0f} MB log of {rows:,} steps", f"{spent:.1f} s", "", "", None
    )
