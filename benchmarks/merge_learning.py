"""Held-out loss of two real fine-tunes, merged with uniform and with learned coefficients."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.table import Row
from gpudeck.backends.protocol.paths import LAUNCHER

BASE = "EleutherAI/pythia-70m"
DATA = [Path(__file__).parents[1] / "examples" / "data" / name for name in ("shell", "triage")]
TRAINING = {"max_steps": 8, "per_device_train_batch_size": 4, "gradient_checkpointing": False}


def job(kind: str, **options: object) -> dict:
    command = [sys.executable, LAUNCHER, kind, json.dumps(options, default=str), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        models, merged = [Path(name, data.name) for data in DATA], Path(name, "merged")
        for model, data in zip(models, DATA, strict=True):
            job("train", model=BASE, dataset=data, output=model, learning_rate=1e-4, **TRAINING)

        def loss(**options: object) -> float:
            job("merge", base=BASE, model=models, output=merged, **options)
            return job("eval", model=merged, dataset=DATA)["nll"]

        uniform = loss(method="task_arithmetic", weight=0.3)
        learned = {kind: loss(learn=kind, dataset=DATA, epochs=1) for kind in ("task", "layer")}
    return [
        Row(
            f"Held-out loss, `--learn {kind}`",
            f"{value:.3f}",
            f"uniform start {uniform:.3f}",
            "lower",
            value < uniform,
        )
        for kind, value in learned.items()
    ]
