"""Tells the queue, and W&B, how a run is going."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm  # type: ignore[import-untyped]
from transformers import TrainerCallback

from gpudeck.backends.protocol.events import emit
from gpudeck.backends.protocol.stages import gpu_memory, stage
from gpudeck.common.errors import UserError

_PROGRESS_INTERVAL = 0.2  # seconds
_NOT_ABOUT_THE_MODEL = ("_runtime", "_per_second", "_preparation_time", "total_flos", "train_loss")


class Reporter(TrainerCallback):  # type: ignore[misc]
    """Emits the Trainer's progress and metrics as events, and ends a run that has diverged."""

    def __init__(self) -> None:
        self._reported = 0.0

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        announce("train")
        emit(step=state.global_step, total=state.max_steps, select=selection(args))
        run = getattr(sys.modules.get("wandb"), "run", None)
        if run is not None:
            # An offline run has no URL until `wandb sync` is given its folder.
            emit(links={"W&B": run.url or f"file://{os.path.dirname(run.dir)}"})

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        last = state.global_step >= state.max_steps
        control.should_log |= last and args.logging_strategy != "no"
        if last or time.monotonic() - self._reported > _PROGRESS_INTERVAL:
            self._reported = time.monotonic()
            emit(step=state.global_step, total=state.max_steps)

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, Any], model: Any, **_: Any
    ) -> None:
        if metrics := scores(logs):
            emit(step=state.global_step, total=state.max_steps, metrics=metrics, **gpu_memory())
        # One overflow is survivable, but weights never come back from NaN.
        suspect = not math.isfinite(logs.get("loss", 0) + logs.get("grad_norm", 0))
        if suspect and not all(w.isfinite().all() for w in model.parameters() if w.requires_grad):
            raise UserError(
                f"Training diverged: at step {state.global_step} the weights are no longer "
                "finite. Lower the learning rate, add warmup steps, or use bf16 rather than fp16.",
                cause="diverged",
            )


def scores(logs: dict[str, Any]) -> dict[str, float]:
    """Return the numbers of a log entry that describe the model, and not its speed."""
    return {
        name: value
        for name, value in logs.items()
        if isinstance(value, int | float) and not name.endswith(_NOT_ABOUT_THE_MODEL)
    }


def best_metric(args: Any) -> str | None:
    """Return the name of the metric that chooses the best checkpoint, or None."""
    name = args.metric_for_best_model
    return f"eval_{name.removeprefix('eval_')}" if name else None


def selection(args: Any) -> str | None:
    """Return that metric as the `select` of an event, like `eval_loss:min`."""
    name = best_metric(args)
    return name and f"{name}:{'max' if args.greater_is_better else 'min'}"


def announce(name: str) -> None:
    """Begin a stage, on a line of the log that no progress bar shares."""
    with tqdm.external_write_mode(file=sys.stderr):
        stage(name)


def say(message: str) -> None:
    """Print a message above the progress bar, from the first process only."""
    if os.environ.get("RANK", "0") == "0":
        tqdm.write(message, file=sys.stderr)


@contextmanager
def staged(name: str) -> Iterator[None]:
    """Announce a stage within the training loop, and the return to training after it."""
    announce(name)
    yield
    announce("train")


def join_wandb_run(run_id: str, output: str) -> None:
    """Have every attempt log to one W&B run, unless the user has named their own."""
    os.environ.setdefault("WANDB_RUN_ID", run_id)
    os.environ.setdefault("WANDB_RESUME", "allow")
    os.environ.setdefault("WANDB_DIR", output)
    os.environ.setdefault("WANDB_NAME", os.path.basename(output))
