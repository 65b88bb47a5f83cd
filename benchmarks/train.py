"""Tokens per second through gpudeck, beside a bare TRL script with the same settings.

The model is small, so that what gpudeck adds to each step weighs as much as it ever would.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.table import Row
from gpudeck.backends import launch

ROUNDS = 7
ARGUMENTS = {
    "max_steps": 150,
    "per_device_train_batch_size": 8,
    "activation_checkpointing": False,
    "logging_first_step": True,
    "bf16": False,
    "use_cpu": True,
}


class Timing(NamedTuple):
    tokens_per_second: float  # within the training loop, as the Trainer timed it
    seconds: float  # of the whole process


def measure() -> list[Row]:
    ours, bare = [], []
    with tempfile.TemporaryDirectory() as scratch:
        model, data = _inputs(Path(scratch))
        for turn in range(ROUNDS):  # in turns, so that a busy spell slows both
            output = f"{scratch}/ours-{turn}"
            options = json.dumps({"model": model, "dataset": data, "output": output, **ARGUMENTS})
            ours.append(_time([launch.__file__, "train", options], output))
            output = f"{scratch}/bare-{turn}"
            script = [
                "-m",
                "benchmarks.support.bare_training",
                model,
                data,
                output,
                json.dumps(ARGUMENTS),
            ]
            bare.append(_time(script, output))
    (our_rate, our_time), (bare_rate, bare_time) = (
        map(median, zip(*timings, strict=True)) for timings in (ours, bare)
    )
    return [
        Row(
            "SFT throughput",
            f"{our_rate:,.0f} tokens/s ({our_rate / bare_rate:.2f}×)",
            f"bare TRL {bare_rate:,.0f} tokens/s",
            "0.98× or more",
            our_rate >= 0.98 * bare_rate,
        ),
        Row("The whole run", f"{our_time:.1f} s", f"bare TRL {bare_time:.1f} s", "", None),
    ]


def _inputs(folder: Path) -> tuple[str, str]:
    from gpudeck.backends.demo.facts import noisy_rows
    from gpudeck.backends.demo.model import new_model, new_tokenizer

    sentences = [row["prompt"] + row["completion"] for row in noisy_rows()]
    tokenizer = new_tokenizer(sentences)
    tokenizer.save_pretrained(folder / "model")
    new_model(tokenizer, width=128, layers=4).save_pretrained(folder / "model")
    generator = random.Random(0)
    rows = ({"text": " ".join(generator.sample(sentences, 6))} for _ in range(1200))
    (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / "model"), str(folder / "data.jsonl")


def _time(command: list[str], output: str) -> Timing:
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "GPUDECK_EVENTS": f"{output}.events",
    }
    started = time.perf_counter()
    subprocess.run([sys.executable, *command], env=environment, capture_output=True, check=True)
    seconds = time.perf_counter() - started
    history = json.loads(Path(output, "trainer_state.json").read_text())["log_history"]
    tokens = max(entry.get("num_tokens", 0) for entry in history)
    return Timing(tokens / history[-1]["train_runtime"], seconds)
