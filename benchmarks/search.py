"""How much training a search saves over a grid, and how soon one trial follows another."""

import itertools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from benchmarks.support import character_model
from benchmarks.support.character_model import STEPS, train
from benchmarks.table import Row
from gpudeck import Deck
from tests.support.decks import shut_down

SEEDS = range(5)
RANGES = {"rate": (1e-4, 1e-1), "decay": (1e-3, 1.0), "width": (16, 128)}  # all on a log scale
GRID_STEPS = 64 * STEPS
TRIALS = 40
SECONDS = 8  # of a whole run. Pruning looks twice a second, so a stopped run makes a few steps more
KNOWN, TIMED = 500, 20


def measure() -> list[Row]:
    return [_steps_to_the_best(), _gap_between_trials()]


def _steps_to_the_best() -> Row:
    axes = [np.geomspace(*ends, 4) for ends in RANGES.values()]
    points = ((rate, decay, round(width)) for rate, decay, width in itertools.product(*axes))
    best = min(loss for point in points for _, loss in train(*point) if loss)
    with ThreadPoolExecutor(len(SEEDS)) as pool:  # our runs mostly sleep, and only steps count
        searches = pool.map(lambda seed: _ours(best, seed), SEEDS)
        peers = {
            "Optuna by hand": [_by_hand(best, seed, informed=True) for seed in SEEDS],
            "random search": [_by_hand(best, seed, informed=False) for seed in SEEDS],
        }
        ours = list(searches)
    return Row(
        "Steps to reach a 64-point grid's best, as a share of the grid's; the worst of 5 seeds",
        _share(ours),
        "; ".join(f"{name} {_share(shares)}" for name, shares in peers.items()),
        "0.2 or less",
        max(ours) <= 0.2,
    )


def _share(shares: list[float]) -> str:
    worst = f"{max(shares):.2f}" if max(shares) < float("inf") else "not reached"
    median = statistics.median(shares)
    return f"{worst} (median {median:.2f})" if median < float("inf") else worst


def _ours(target: float, seed: int) -> float:
    """Count every step, up to the end of the trial that reaches the target."""
    command = [sys.executable, character_model.__file__, "${rate}", "${decay}", "${width}", SECONDS]
    space = {name: {"min": low, "max": high, "log": True} for name, (low, high) in RANGES.items()}
    search = {"trials": TRIALS, "parallel": 1, "seed": seed, "target": target, "space": space}
    job = {"run": command, "select": "val_loss:min", "prune": True, "search": search}
    with _study({**job, "env": {"OPENBLAS_NUM_THREADS": 1}}) as (deck, file):
        deck.submit(file)
        if not any(j.state == "done" and j.best and j.best.value <= target for j in deck.wait()):
            return float("inf")
        return file.with_name("steps").stat().st_size / GRID_STEPS


def _by_hand(target: float, seed: int, *, informed: bool) -> float:
    """With Optuna in the training process: TPE and median pruning, or neither."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = (optuna.samplers.TPESampler if informed else optuna.samplers.RandomSampler)(seed=seed)
    pruner = optuna.pruners.MedianPruner(2, STEPS // 5) if informed else optuna.pruners.NopPruner()
    study, steps = optuna.create_study(sampler=sampler, pruner=pruner), 0
    while steps < GRID_STEPS and len(study.trials) < 64:
        trial, best = study.ask(), float("inf")
        rate, decay = (trial.suggest_float(n, *RANGES[n], log=True) for n in ("rate", "decay"))
        for step, loss in train(
            rate, decay, trial.suggest_int("width", *RANGES["width"], log=True)
        ):
            steps += 1
            if loss is not None:
                best = min(best, loss)
                trial.report(loss, step)
                if trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
        else:
            study.tell(trial, best)
            if best <= target:
                return steps / GRID_STEPS
    return float("inf")


def _gap_between_trials() -> Row:
    """The known trials are drawn at random, which is quicker. TPE then goes on one at a time."""
    space = {name: {"min": 0.0, "max": 1.0} for name in "abcde"}
    job = {
        "run": ["echo", "step 1 val_loss ${a}", "with ${b} ${c} ${d} ${e}"],
        "select": "val_loss:min",
        "search": {"trials": KNOWN, "method": "random", "space": space},
    }
    with _study(job) as (deck, file):
        deck.submit(file)
        deck.wait()
        changes = {"tune.search.method": "tpe", "tune.search.parallel": 1}
        jobs = deck.wait(deck.submit(file, trials=KNOWN + TIMED, set=changes))
        if len(jobs) != TIMED or not all(job.best for job in deck.jobs()):
            raise RuntimeError("The trials did not all run and score.")
    gaps = [(b.started_at or 0) - (a.ended_at or 0) for a, b in itertools.pairwise(jobs)]
    return Row(
        f"From one trial's end to the next one's start, with {KNOWN} trials known",
        f"{statistics.median(gaps):.2f} s (at worst {max(gaps):.2f} s)",
        "",
        "under 1 s",
        max(gaps) < 1,
    )


@contextmanager
def _study(job: dict[str, Any]) -> Iterator[tuple[Deck, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GPUDECK_CONFIG"] = os.path.join(tempfile.gettempdir(), "no-gpudeck-settings")
        file = Path(folder, "study.json")
        file.write_text(json.dumps({"jobs": {"tune": {**job, "gpus": 0}}}))
        try:
            with Deck(f"{folder}/home") as deck:
                yield deck, file
        finally:
            shut_down(f"{folder}/home")
