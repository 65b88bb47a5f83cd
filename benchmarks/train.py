"""Steps per second of each task through gpudeck, beside a bare TRL script with the same settings.

The model is small, so that what gpudeck adds to each step weighs as much as it ever would.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.support import bare_training
from benchmarks.table import Row
from gpudeck.backends import launch

ROUNDS = 5
ARGUMENTS = {
    "per_device_train_batch_size": 8,
    "activation_checkpointing": False,
    "logging_first_step": True,
    "logging_steps": 10,
    "bf16": False,
    "use_cpu": True,
}
# Each task takes about as long.
TASKS: dict[str, dict[str, Any]] = {
    "sft": {"max_steps": 150},
    "dpo": {"max_steps": 60},
    "kto": {"max_steps": 60},
    "reward": {"max_steps": 80},
    "grpo": {
        "max_steps": 60,
        "max_completion_length": 16,
        "reward": f"{bare_training.__file__}:vowels",
    },
}


class Run(NamedTuple):
    steps_per_second: float  # within the training loop, as the Trainer timed it
    first_losses: list[float]  # with their gradients' norms, as GRPO's loss is near 0


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        sentences = _save_model(Path(scratch, "model"))
        return [_compare(task, Path(scratch), sentences) for task in TASKS]


def _compare(task: str, folder: Path, sentences: list[str]) -> Row:
    generator, data = random.Random(0), folder / f"{task}.jsonl"
    data.write_text(
        "".join(f"{json.dumps(_row(task, generator, sentences))}\n" for _ in range(1200))
    )
    options = {"task": task, "model": f"{folder}/model", "dataset": str(data)}
    options |= ARGUMENTS | TASKS[task]
    ours, bare = [], []
    for turn in range(ROUNDS):  # in turns, so that a busy spell slows both
        ours.append(_run([launch.__file__, "train"], options, folder / f"ours-{task}-{turn}"))
        bare.append(_run([bare_training.__file__], options, folder / f"bare-{task}-{turn}"))
    rate, bare_rate = (median(run.steps_per_second for run in runs) for runs in (ours, bare))
    apart = max(abs(a - b) for a, b in zip(ours[0].first_losses, bare[0].first_losses, strict=True))
    return Row(
        f"`--task {task}`",
        f"{rate:.1f} steps/s ({rate / bare_rate:.2f}×); losses {apart:.1g} apart",
        f"bare TRL {bare_rate:.1f} steps/s",
        "0.98× or more; the same losses",
        rate >= 0.98 * bare_rate and apart < 1e-4,
    )


def _save_model(folder: Path) -> list[str]:
    """Save a model and its tokenizer, and return sentences in its vocabulary."""
    from gpudeck.backends.demo.facts import noisy_rows
    from gpudeck.backends.demo.model import new_model, new_tokenizer

    sentences = [row["prompt"] + row["completion"] for row in noisy_rows()]
    tokenizer = new_tokenizer(sentences)
    tokenizer.save_pretrained(folder)
    new_model(tokenizer, width=128, layers=4).save_pretrained(folder)
    return sentences


def _row(task: str, generator: random.Random, sentences: list[str]) -> dict[str, Any]:
    drawn = generator.sample(sentences, 9)
    prompt, first, second = (" ".join(drawn[start : start + 3]) for start in (0, 3, 6))
    if task == "sft":
        return {"text": f"{prompt} {first}"}
    if task == "kto":
        return {"prompt": prompt, "completion": f" {first}", "label": generator.random() < 0.5}
    answers = {} if task == "grpo" else {"chosen": f" {first}", "rejected": f" {second}"}
    return {"prompt": prompt, **answers}


def _run(command: list[str], options: dict[str, Any], output: Path) -> Run:
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_CACHE": f"{output}.cache",
        "GPUDECK_EVENTS": f"{output}.events",
    }
    whole = [sys.executable, *command, json.dumps(options | {"output": str(output)})]
    subprocess.run(whole, env=environment, capture_output=True, check=True)
    history = json.loads((output / "trainer_state.json").read_text())["log_history"]
    first = [entry[name] for entry in history[:3] for name in ("loss", "grad_norm")]
    return Run(options["max_steps"] / history[-1]["train_runtime"], first)
