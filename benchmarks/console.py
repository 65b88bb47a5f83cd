"""The console beside a minimal Textual app, Toolong, lnav and nvitop."""

import os
import random
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.support.probe import Probe, peak_memory
from benchmarks.support.scratch import scratch_deck
from benchmarks.table import Row
from tests.support.decks import GPUDECK, build_nvml
from tests.support.history import add_runs_quickly
from tests.support.terminal import Tmux

ROOT = Path(__file__).parents[1]
SIZE = (200, 50)
JOBS = 10_000
HISTORY = 100_000
WATCHED_SECONDS = 30
PAGERS = {"Toolong": ROOT / ".tools/toolong/bin/tl", "lnav": ROOT / ".tools/lnav/bin/lnav"}
MINIMAL_APP = """
from textual.app import App
from textual.widgets import Static
class Minimal(App):
    def compose(self):
        yield Static("painted")
Minimal().run()
"""
FLOOD = """
import sys, time
start, line = time.time(), "%09d some ordinary text of a chatty program, " + "x" * 50 + "\\n"
for tenth in range(1200):
    sys.stdout.write("".join(line % (tenth * 10000 + n) for n in range(10000)))
    time.sleep(max(0, start + (tenth + 1) / 10 - time.time()))
"""
TRAINING = """
import random, time
for step in range(1, 5001):
    bar = ("█" * (step // 500)).ljust(10)
    print(f"\\r{step // 50:3}%|{bar}| {step}/5000 [00:{step % 60:02}<08:00, 10.0it/s]", end="")
    if step % 10 == 0:
        loss = 1 + 2 * 0.995**step + random.random() / 10
        print("\\r" + str({"loss": loss, "grad_norm": random.random(), "epoch": step / 5000}))
    time.sleep(0.1 if step > 600 else 0)
"""


def first_paint(command: list[str], text: str) -> float:
    with Tmux(["sh", "-c", 'read _; exec "$@"', "sh", *command], SIZE) as terminal:
        start = time.perf_counter()
        terminal.press("Enter")
        terminal.wait_for(text, pause=0.01)
        return time.perf_counter() - start


def many_jobs() -> list[Row]:
    with scratch_deck() as (deck, _):
        lines = "".join(f"echo {number}\n" for number in range(JOBS - 1))
        each = [*GPUDECK, "run", "--hold", "--name", "waiting", "--each", "-"]
        subprocess.run(each, input=lines, text=True, check=True, stdout=subprocess.DEVNULL)
        minimal = [sys.executable, "-c", MINIMAL_APP]
        pairs = [
            (first_paint(GPUDECK, "waiting"), first_paint(minimal, "painted")) for _ in range(7)
        ]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))

        deck.run([sys.executable, "-c", FLOOD])
        with Probe(GPUDECK, SIZE) as console:
            console.seconds_until("chatty")
            console.bytes_during(2)
            delays, pauses = [], random.Random(0)
            for _ in range(50):  # off the flooding job and back, resting on it long enough to read
                for keys, place, rest in (("j", 2, 0.1), ("k", 1, 0.6)):
                    delays.append(console.seconds_until(f"{place}/{JOBS:,}", keys))
                    console.bytes_during(pauses.uniform(0.03, rest))
    slow = statistics.quantiles(delays, n=20)[-1]
    return [
        Row(
            f"First paint in tmux with {JOBS:,} jobs",
            f"{ours:.2f} s, {ours / theirs:.2f} times",
            f"A minimal Textual app: {theirs:.2f} s",
            "1.5 times at most",
            ours <= 1.5 * theirs,
        ),
        Row(
            f"Key to repaint, {JOBS:,} jobs, a log growing 10 MB/s",
            f"{slow * 1000:.0f} ms (median {statistics.median(delays) * 1000:.0f} ms)",
            "",
            "50 ms at the 95th percentile",
            slow <= 0.05,
        ),
    ]


def long_history(*, swept: bool) -> list[Row]:
    """Take the peak memory after looking through a history, and after reading a figure of all."""

    def peak_after(*keys: str) -> int:
        for each in keys:
            console.press(each)
            before = -1.0
            while console.cpu_seconds - before > 0.1:  # until it has read all that it wants
                before = console.cpu_seconds
                console.bytes_during(1)
        return peak_memory(console.process.pid)

    with scratch_deck() as (deck, _):
        add_runs_quickly(deck, HISTORY, swept=swept)
        deck.note_presence()  # or else the console would open on a digest of them all
        with Probe(GPUDECK, SIZE) as console:
            console.seconds_until(f"/{HISTORY // 1000},")
            looked = peak_after("", "G", "g", "s", "s", "s", "/", "99\r", "\x1b", "|", "lr\r")
            read = peak_after(">", "grad_norm\r", "/", "loss<0.5\r")
    measure = f"Peak memory, {HISTORY:,} ended jobs {'in sweeps' if swept else 'in no sweep'}"
    return [
        Row(what, f"{memory / 1e6:.0f} MB", "", "Under 80 MB", memory < 80e6)
        for what, memory in (
            (f"{measure}: scrolled, sorted and filtered", looked),
            ("The same, then sorted by one metric and filtered by another", read),
        )
    ]


def huge_log() -> list[Row]:
    with scratch_deck() as (deck, folder):
        (job,) = deck.wait([deck.run(["true"])])
        deck.run(["true"], name="above", hold=True)
        block = b"".join(b"%07d %s\n" % (n, b"some words " * 10) for n in range(10_000))
        with open(job.log, "ab") as log:
            log.writelines([block] * (2**30 // len(block) + 1) + [b"TheLastLine\n"])
        with Probe(GPUDECK, SIZE) as console:
            console.seconds_until("above")
            console.bytes_during(1)
            seconds = console.seconds_until("TheLastLine", "j")
            console.bytes_during(1)
            memory = peak_memory(console.process.pid)
        found = {name: program for name, program in PAGERS.items() if program.exists()}
        beside = "; ".join(f"{name} {_paged(p, job.log, folder)}" for name, p in found.items())
    ours = f"{seconds * 1000:.0f} ms from the key, {memory / 1e6:.0f} MB"
    met = seconds <= 0.2 and memory < 100e6
    return [Row("The last line of a 1 GiB log", ours, beside, "200 ms, under 100 MB", met)]


def _paged(program: Path, log: str, home: Path) -> str:
    """From its start to the last line. In tmux, since lnav waits for a terminal's answers."""
    start = time.perf_counter()
    with Tmux([program, log], SIZE, HOME=home) as terminal:
        while "TheLastLine" not in terminal.screen():
            if time.perf_counter() - start > 60:
                return "not within 60 s"
            terminal.press("End")  # lnav opens plain text at its top
            time.sleep(0.2)
        return f"{time.perf_counter() - start:.1f} s, {peak_memory(terminal.pid) / 1e6:.0f} MB"


def cpu_share(command: list[str], gpus: Path, pids: list[int], keys: str = "") -> float:
    """Of a program and its children, with every GPU's readings changing each second."""
    readings = random.Random(0)

    def change() -> None:
        lines = []
        for index in range(8):
            lines.append(
                f'gpu name="NVIDIA H100" mem_total=81559 mem_used={40_000 + index * 999} '
                f"util={readings.randint(60, 100)} temp=61 power={readings.randint(300, 600)}\n"
            )
            lines += [
                f"proc pid={pid} mem=5000 util={readings.randint(0, 12)}\n"
                for pid in pids[index::8] or pids
            ]
        gpus.with_suffix(".new").write_text("".join(lines))
        gpus.with_suffix(".new").replace(gpus)

    change()
    with Probe(command, SIZE) as program:
        program.seconds_until("61°C" if command == GPUDECK else "sleep 600")
        if keys:
            program.seconds_until("sleep 600", keys)
        program.bytes_during(5)
        before, start = program.cpu_seconds, time.perf_counter()
        for _ in range(WATCHED_SECONDS):
            change()
            program.bytes_during(1)
        return (program.cpu_seconds - before) / (time.perf_counter() - start)


def beside_nvitop(measure: str, processes: int, keys: str, target: str, most: float) -> Row:
    """Each process is one of the user's, and so also a job in our queue."""
    with scratch_deck() as (_, folder), ExitStack() as stack:
        build_nvml(folder)
        gpus, pids = folder / "gpus.txt", []
        os.environ.update(LD_LIBRARY_PATH=str(folder), FAKE_NVML_FILE=str(gpus))
        for _ in range(processes):
            sleeper = subprocess.Popen(
                ["sleep", "600"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(sleeper)
            stack.callback(sleeper.kill)
            pids.append(sleeper.pid)
        ours, nvitop = cpu_share(GPUDECK, gpus, pids, keys), ROOT / ".tools/nvitop/bin/nvitop"
        theirs = cpu_share([str(nvitop), "--monitor"], gpus, pids) if nvitop.exists() else None
    beside = "nvitop is not installed" if theirs is None else f"nvitop: {theirs:.1%}"
    met = None if theirs is None else ours <= most * theirs
    return Row(measure, f"{ours:.1%} of a core", beside, target, met)


def eight_gpus() -> list[Row]:
    return [
        beside_nvitop("CPU while watching 8 GPUs", 1, "", "No more", 1),
        beside_nvitop("The same, zoomed on a list of 64 processes", 64, "2z", "Half", 0.5),
    ]


def one_run() -> list[Row]:
    rates = {}
    with scratch_deck(GPUDECK_SIMULATE="4x24GiB") as (deck, _):
        deck.run([sys.executable, "-c", TRAINING])
        for size in ((80, 24), SIZE):
            with Probe(GPUDECK, size) as console:
                console.seconds_until("grad_norm")
                console.bytes_during(3)
                rates[size] = console.bytes_during(15) / 15
    ours = ", ".join(f"{rate / 1000:.1f} kB/s at {w}x{h}" for (w, h), rate in rates.items())
    measure = "Bytes to the terminal while watching one run"
    return [Row(measure, ours, "", "5 kB/s", max(rates.values()) <= 5000)]


def measure() -> list[Row]:
    histories = [*long_history(swept=False), *long_history(swept=True)]
    return [*many_jobs(), *histories, *huge_log(), *eight_gpus(), *one_run()]
