"""Finds the best checkpoint in a folder that the Trainer wrote."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.json_files import read_json

ADAPTER_CONFIG = "adapter_config.json"
STATE = "trainer_state.json"
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_COMPANIONS = (
    *("config.json", ADAPTER_CONFIG, "generation_config.json", "*processor_config.json"),
    *("tokenizer*.json", "*.model", "vocab.json", "vocab.txt", "merges.txt", "chat_template.*"),
    *("special_tokens_map.json", "added_tokens.json"),
)


def is_weights_file(name: str) -> bool:
    return any(fnmatch(name.removesuffix(".index.json"), pattern) for pattern in _WEIGHTS)


def is_model_file(name: str) -> bool:
    """Say whether a loader would take a file of this name as part of the model in its folder."""
    return is_weights_file(name) or any(fnmatch(name, pattern) for pattern in _COMPANIONS)


def has_weights(folder: Path) -> bool:
    return any(next(folder.glob(pattern), None) for pattern in _WEIGHTS)


def checkpoint_step(folder: Path) -> int | None:
    """Return the N of a folder named `checkpoint-N`, or None."""
    match = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    return int(match[1]) if match else None


def with_runs(folders: Iterable[Path]) -> list[Path]:
    """Follow each checkpoint with its run's folder, which often holds their one tokenizer."""
    return [
        place
        for folder in folders
        for place in ([folder] if checkpoint_step(folder) is None else [folder, folder.parent])
    ]


def best_checkpoint(folder: Path) -> tuple[Path, str] | None:
    """Return the checkpoint that a training folder stands for, and why.

    Return None if the folder has no whole checkpoint, or if its own final weights are the choice.
    """
    whole = {
        step: child
        for child in folder.glob("checkpoint-*")
        if (step := checkpoint_step(child)) is not None
        and has_weights(child)
        and not (child / "checkpoint-is-incomplete.txt").exists()
    }
    if not whole:
        return None
    states = [_state(place) for place in (whole[max(whole)], folder)]
    state = max(states, key=lambda state: state.get("global_step") or 0)
    # By name alone, as the folder may have moved since.
    named = checkpoint_step(Path(str(state.get("best_model_checkpoint"))))
    if named in whole:
        return whole[named], "the run recorded it as its best checkpoint"
    losses = _evaluation_losses(state)
    final = state.get("global_step") if has_weights(folder) else None
    if scored := [step for step in losses if step in whole or step == final]:
        step = min(scored, key=lambda step: losses[step])
        if step not in whole:
            return None
        return whole[step], f"it has the lowest evaluation loss, {losses[step]:.4g}"
    if has_weights(folder):
        return None
    return whole[max(whole)], "it is the newest checkpoint, and none was evaluated"


def _state(folder: Path) -> dict[str, Any]:
    return read_json(folder / STATE) if (folder / STATE).is_file() else {}


def _evaluation_losses(state: dict[str, Any]) -> dict[int, float]:
    return {
        entry["step"]: loss
        for entry in state.get("log_history") or ()
        if isinstance(loss := entry.get("eval_loss"), int | float)
        and math.isfinite(loss)
        and "step" in entry
    }
