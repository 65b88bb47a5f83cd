"""A large sweep beside one that no job waits for, and a long history beside a tenth of it."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks.queue import ms, timed
from benchmarks.support.cost import Cost, cost
from benchmarks.support.scratch import scratch_deck
from benchmarks.table import Row
from gpudeck.engine.model.draft import Draft
from tests.support.history import add_runs

GPUDECK = str(Path(sys.executable).with_name("gpudeck"))
POINTS = 10_000
HISTORY = 100_000
READINGS = (
    "ls --json",
    "ls --where lr<1e-6",
    "ls --where eval_loss<0.001",
    "wait --json",
    "report",
    "report --select loss:max",
    "report --format md",
    "report --format csv",
    "report --json",
)


def gpudeck(*words: str) -> None:
    subprocess.run([GPUDECK, *words], check=True, capture_output=True)


def acting(verb: str, *, awaited: bool) -> tuple[float, float]:
    """Time an action on a held sweep, and the slowest of the `run`s made during it."""
    with scratch_deck(GPUDECK_SIMULATE="1x24G") as (deck, _):
        deck.limit(0)  # so that no point starts
        deck.queue([Draft(["true"], {"name": f"point{n}", "hold": True}) for n in range(POINTS)])
        if awaited:
            deck.run(["true"], after="point*")
        deck.start_daemon()
        time.sleep(3)  # for the daemon to read them
        start, runs = time.perf_counter(), []
        with subprocess.Popen([GPUDECK, verb, "point*"], stderr=subprocess.DEVNULL) as action:
            while action.poll() is None:
                runs.append(timed(lambda: gpudeck("run", "--hold", "--", "true")))
        assert action.returncode == 0
        return time.perf_counter() - start, max(runs)


def sweeps() -> list[Row]:
    rows = []
    for verb in ("cancel", "release"):
        (alone, _), (ours, run) = acting(verb, awaited=False), acting(verb, awaited=True)
        what = f"`{verb}` of {POINTS:,} points with a job waiting for them"
        rows += [
            Row(what, ms(ours), f"With no such job: {ms(alone)}", "Within twice", ours < 2 * alone),
            Row(f"The slowest `run` during that `{verb}`", ms(run), "", "Under 1 s", run < 1),
        ]
    return rows


def history() -> list[Row]:
    def read(folder: Path) -> list[Cost]:
        quiet = 'exec "$0" "$@" > /dev/null'
        return [
            cost(folder / "unused", "/bin/sh", "-c", quiet, GPUDECK, *line.split())
            for line in READINGS
        ]

    def show(spent: Cost) -> str:
        return f"{ms(spent.seconds)}, {spent.memory / 1e6:.0f} MB"

    with scratch_deck() as (deck, folder):
        add_runs(deck, HISTORY // 10)
        tenths = read(folder)
        add_runs(deck, HISTORY - HISTORY // 10)
        wholes = read(folder)
    return [
        Row(
            f"`{line}` on {HISTORY:,} ended jobs",
            show(whole),
            f"On {HISTORY // 10:,}: {show(tenth)}",
            "15 times as long at most; 300 MB",
            whole.seconds <= 15 * tenth.seconds and whole.memory < 300e6,
        )
        for line, tenth, whole in zip(READINGS, tenths, wholes, strict=True)
    ]


def measure() -> list[Row]:
    return sweeps() + history()
