"""The everyday commands beside the last release, each installed in an environment of its own."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path

from benchmarks.console import SIZE
from benchmarks.queue import GATE, ms, timed
from benchmarks.support.queues import Gpudeck
from benchmarks.table import Row
from tests.support.terminal import Tmux
from tests.test_upgrade import Installation, present_source, released_source

HISTORY = 10_000
JOBS = 100


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory(prefix="gpudeck-bench-") as scratch:
        programs = []
        for name, source in (("now", present_source), ("then", released_source)):
            installation = Installation(Path(scratch, name))
            installation.install(source(Path(scratch, f"{name}-source")))
            programs.append(str(installation.folder / "bin/gpudeck"))
        with _decks(programs) as decks:
            rows = [_row("From one job to the next", decks, _hand_over, 5)]
        with _decks(programs) as decks:
            for deck in decks:
                deck.add(GATE)
            rows.append(_row("One `run`", decks, lambda deck: timed(partial(deck.add, "true")), 60))
            for deck in decks:
                deck.add_many(["true"] * HISTORY)
                deck.call(deck.program, "cancel", "--state", "queued")
            rows.append(_row(f"`ls`, {HISTORY:,} in history", decks, _listing, 60))
            for deck in decks:
                deck.call(deck.program, "run", "--hold", "--name", "waiting", "true")
            rows.append(_row(f"First paint, {HISTORY:,} in history", decks, _first_paint, 15))
    return rows


@contextmanager
def _decks(programs: list[str]) -> Iterator[list[Gpudeck]]:
    with ExitStack() as stack:
        decks = []
        for program in programs:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpudeck-bench-")))
            decks.append(deck := Gpudeck(folder, program))
            stack.callback(deck.close)
            held = [program, "cancel", "--state", "held"]
            stack.callback(subprocess.run, held, env=deck.environment, capture_output=True)
        yield decks


def _row(what: str, decks: list[Gpudeck], take: Callable[[Gpudeck], float], turns: int) -> Row:
    """Take a figure from both versions in turns, so that they see the same load."""
    pairs = [tuple(map(take, decks)) for _ in range(turns)]
    now, then = map(statistics.median, zip(*pairs, strict=True))
    figure = f"{ms(now)}, {now / then:.2f} times"
    return Row(what, figure, f"0.1.0: {ms(then)}", "1.1 times at most", now <= 1.1 * then)


def _hand_over(deck: Gpudeck) -> float:
    stamps, go = deck.folder / "stamps", deck.folder / "go"
    stamps.write_text("")
    go.unlink(missing_ok=True)
    deck.add_many([GATE, *["date +%s.%N >> stamps"] * JOBS])
    go.touch()
    while len(times := stamps.read_text().split()) < JOBS:
        time.sleep(0.2)
    return statistics.median(float(b) - float(a) for a, b in pairwise(times))


def _listing(deck: Gpudeck) -> float:
    return timed(lambda: deck.call(deck.program, "ls"))


def _first_paint(deck: Gpudeck) -> float:
    own = {name: value for name, value in deck.environment.items() if name.startswith("GPUDECK_")}
    with Tmux(["sh", "-c", 'read _; exec "$0"', deck.program], SIZE, **own) as terminal:
        start = time.perf_counter()
        terminal.press("Enter")
        terminal.wait_for("waiting", pause=0.01)
        return time.perf_counter() - start
