"""What following a job costs its supervisor, and how long `inspect` takes."""

import json
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

from benchmarks.table import Row
from gpudeck.engine.readers.past.reading import read_past_run
from gpudeck.engine.readers.summary.history import HistoryWriter
from gpudeck.engine.readers.summary.run_reader import RunReader

PAST_STEPS = 200_000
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


_INSPECT = """
import sys
from gpudeck.engine.readers.past.reading import read_past_run
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
before = peak()
read_past_run(sys.argv[1], history=False)
print((peak() - before) / 1024)
"""
_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?")


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return [_empty_job(folder), *_following(folder), *_worst_case(folder), *_past(folder)]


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


def _script(step: int) -> str:
    """What a home-made loop prints for a step, and for the evaluation after every 500th."""
    epoch, loss = (step - 1) // 500 + 1, 1 + 1 / step
    stamp = f"2031-01-01 10:{step // 60 % 60:02}:{step % 60:02},000 - INFO -"
    line = (
        f"{stamp} Epoch [{epoch}/900] Step [{(step - 1) % 500 + 1}/500] "
        f"Loss: {loss:.4f} ({loss + 0.1:.4f}) Acc: {step % 97}.25 lr: 1.0e-04\n"
    )
    return line if step % 500 else f"{line}{stamp} Epoch {epoch} val loss: {loss:.4f}\n"


def _bar(step: int) -> str:
    """What a loop with a tqdm bar for each epoch prints for a step."""
    epoch, n = (step - 1) // 500 + 1, (step - 1) % 500 + 1
    drawn = f"{n // 5:3}%|{'█' * (n // 50):10}| {n}/500"
    return f"\rEpoch {epoch}: {drawn} [00:10<00:59, 10.00it/s, loss={1 + 1 / step:.3f}]"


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
        "a script printing 10 steps a second": lambda second: "".join(
            _script(second * 10 + n + 1) for n in range(10)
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


def _past(folder: Path) -> list[Row]:
    """Time `inspect` and `import` against a loop that only finds and converts the numbers."""
    log, rows = folder / "log", []

    def bare() -> None:
        with log.open(encoding="utf-8") as lines:
            for line in lines:
                for number in _NUMBER.findall(line):
                    float(number)

    def cost(work: Callable[[], object]) -> float:
        return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=2))

    def keep_history() -> None:
        read_past_run(str(log), history=HistoryWriter(str(folder / "history")).add)

    for name, printed in (("a script's", _script), ("tqdm's", _bar), ("the Trainer's", _trainer)):
        with log.open("w", encoding="utf-8") as file:
            file.writelines(printed(step) for step in range(1, PAST_STEPS + 1))
        what = f"{log.stat().st_size / 1e6:.0f} MB of {name} output"
        peer = cost(bare)
        for verb, ours in (
            ("Inspecting", cost(lambda: read_past_run(str(log), history=False))),
            ("Importing every step of", cost(keep_history)),
        ):
            shown = f"{ours:.2f} s, {ours / peer:.1f} times"
            rows.append(
                Row(
                    f"{verb} {what}",
                    shown,
                    f"regex loop: {peer:.2f} s",
                    "3 times",
                    ours <= 3 * peer,
                )
            )
    grown = float(subprocess.check_output([sys.executable, "-c", _INSPECT, str(log)]))
    return [*rows, Row(f"Memory to inspect {what}", f"{grown:.1f} MB", "", "15 MB", grown < 15)]
