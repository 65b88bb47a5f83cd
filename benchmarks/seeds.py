"""A report over seeds on a deck of long runs, beside reading their histories once."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

from benchmarks.queue import ms
from benchmarks.support.cost import Cost, cost
from benchmarks.support.scratch import scratch_deck
from benchmarks.table import Row
from gpudeck import Deck
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.model.run import Best
from gpudeck.engine.store.store import Store

GPUDECK = str(Path(sys.executable).with_name("gpudeck"))
RUNS, STEPS, SEEDS = 1000, 10_000, 5
TRAINER = """
import random, sys
for step in range(1, int(sys.argv[1]) + 1):
    print(f"step {step} loss {random.random():.4f} lr 0.0001")
    if step % 100 == 0:
        print(f"step {step} val_loss {random.random():.4f} val_acc {random.random():.4f}")
"""
READ_ALL = """
import glob, json, sys
for path in glob.glob(sys.argv[1] + "/**/" + sys.argv[2], recursive=True):
    for line in open(path):
        json.loads(line)
"""


def add_runs(deck: Deck, folder: Path, runs: int, steps: int) -> str:
    """Run one job, and clone it with other parameters and results. Return its history's name."""
    (folder / "train.py").write_text(TRAINER)
    options = [f"--option_{n}=value{n}" for n in range(16)]
    command = [sys.executable, "train.py", str(steps), *options]
    [job] = deck.wait(deck.run(command, cwd=str(folder), gpus=0))
    deck.stop_daemon()
    record, first = JobFolder(deck.folder, job.id).read(), JobFolder(deck.folder, job.id).attempt(1)
    status, source = first.result(), Path(first.file("metrics"))
    assert len(deck.metrics(job)) == steps

    def add(store):
        for n, clone in enumerate(store.new_ids(runs)):
            point = {"lr": (1 + n // SEEDS) / 1e5, "seed": n % SEEDS}
            own = (*command, *(f"--{key}={value}" for key, value in point.items()))
            named = type(record.spec.options)(**{**record.spec.options.given(), "name": f"fit{n}"})
            spec = record.spec._replace(command=own, options=named, sweep="fit", params=point)
            store.put(record._replace(id=clone, spec=spec))
            (attempt := JobFolder(deck.folder, clone).attempt(1)).create()
            best = Best("val_loss", random.Random(n).random(), 100, mode="min")
            result = status._replace(summary=status.summary._replace(best=best), command=list(own))
            attempt.write("result", result.to_json())
            for path in source.parent.iterdir():  # a link reads as a copy would
                target = Path(attempt.file("metrics")).with_name(path.name)
                if path.is_file() and not target.exists():
                    os.link(path, target)

    store = Store(deck.folder)
    store.write(add)
    store.close()
    deck.remove(job)
    return source.name


def measure(runs: int = RUNS, steps: int = STEPS) -> list[Row]:
    def show(spent: Cost) -> str:
        return f"{ms(spent.seconds)}, {spent.memory / 1e6:.0f} MB"

    with scratch_deck() as (deck, folder):
        history = add_runs(deck, folder, runs, steps)
        report = (GPUDECK, "report", "--over", "seed")
        rows = json.loads(subprocess.check_output([*report, "--json"]))
        assert [row["n"] for row in rows] == [SEEDS] * (runs // SEEDS)
        ours = cost(folder / "unused", *report)
        other = cost(folder / "unused", *report, "--select", "val_acc:max")
        plain = cost(folder / "unused", sys.executable, "-c", READ_ALL, deck.folder.path, history)
    return [
        Row(
            f"`report --over seed` on {runs:,} runs of {steps:,} steps",
            show(ours),
            f"Parsing the histories: {show(plain)}",
            "Under 2 s and 200 MB",
            ours.seconds < 2 and ours.memory < 200e6,
        ),
        Row("The same with `--select` of a metric that no run went by", show(other), "", "", None),
    ]
