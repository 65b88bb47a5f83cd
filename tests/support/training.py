"""Ways to disturb a train job that runs in this process, and to read what it did."""

import json
import signal
from contextlib import contextmanager
from importlib import import_module

import pytest

from tests.support.tiny import read_events, run_backend


@contextmanager
def trouble(method, act, task="sft"):
    """Call `act(trainer, inputs)` before each call of one of the trainer's methods."""
    kind = import_module(f"gpudeck.backends.train.{task}")._Trainer
    original = getattr(kind, method)

    def troubled(trainer, model, inputs, *args, **kwargs):
        act(trainer, inputs)
        return original(trainer, model, inputs, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, method, troubled)
        yield


def stop(recipe, step, method="training_step"):
    """Run until a SIGTERM that comes once `step` steps are done."""

    def terminate(trainer, inputs):
        if trainer.state.global_step == step:
            signal.raise_signal(signal.SIGTERM)

    with trouble(method, terminate, recipe.get("task", "sft")), pytest.raises(SystemExit) as exit:
        run_backend("train", **recipe)
    assert exit.value.code == 143


def out_of_memory_above(rows, *, from_step=0, method="training_step", task="sft"):
    import torch

    def act(trainer, inputs):
        is_training = method == "training_step"
        batch = getattr(trainer.args, f"per_device_{'train' if is_training else 'eval'}_batch_size")
        if batch > rows and trainer.state.global_step >= from_step:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    return trouble(method, act, task)


def starts(events):
    """Return the step at which each try began."""
    return [event["step"] for event in read_events(events) if "select" in event]


def logged(output, name):
    """Return a metric's steps and values."""
    entries = json.loads((output / "trainer_state.json").read_text())["log_history"]
    return [(entry["step"], entry[name]) for entry in entries if name in entry]


def evaluations(output):
    return logged(output, "eval_loss")
