"""Loads a checkpoint's weights into a model in training, and saves what the Trainer leaves out."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import torch

from gpudeck.backends.inference.adapter_weights import refill_adapter
from gpudeck.backends.inference.whole_weights import loading, require_whole
from gpudeck.backends.sources.checkpoints import has_weights
from gpudeck.backends.sources.locating import is_adapter
from gpudeck.common.errors import UserError

_KEY = "resume_from_checkpoint"


def restore_weights(model: Any, checkpoint: Path) -> None:
    """Give the model every weight of the checkpoint, or raise.

    The Trainer matches stored names to loaded ones as they are, and passes over those that
    transformers renames or fuses on loading, such as the experts of a mixture.
    """
    adapters = getattr(model, "peft_config", None)
    if not has_weights(checkpoint):
        raise UserError(f"{checkpoint} holds no weights. Name a checkpoint-N folder.", key=_KEY)
    if is_adapter(checkpoint) != bool(adapters):
        held, fix = ("a whole model", "Leave out") if adapters else ("an adapter", "Add")
        raise UserError(f"{checkpoint} holds {held}. {fix} --lora to go on from it.", key=_KEY)
    if adapters:
        for name in adapters:  # TRL keeps the starting adapter as "ref", in a folder of that name
            folder = checkpoint if name == "default" else checkpoint / name
            if folder.is_dir():
                refill_adapter(model, folder, name)
        return
    with loading(f"the checkpoint {checkpoint}"):
        saved, report = type(model).from_pretrained(
            checkpoint,
            config=copy.deepcopy(model.config),
            dtype=model.dtype,
            attn_implementation="eager",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        require_whole(saved, report, checkpoint, new_head=False)
        model.load_state_dict(saved.state_dict())


def save_generation_config(model: Any, folder: Path) -> None:
    """Write the model's stop tokens and language beside its adapter, which PEFT does not."""
    if is_adapter(folder) and (config := getattr(model, "generation_config", None)):
        config = copy.deepcopy(config)
        config._from_model_config = False  # or loading would drop a model's own settings
        config.to_json_file(folder / "generation_config.json")


def save_reference(reference: Any, checkpoint: Path, process: int) -> None:
    """Save a reference model that training changes. Call it in every process."""
    if process == 0 or _is_sharded(reference):
        checkpoint.mkdir(parents=True, exist_ok=True)
        torch.save(_own_parts(reference), checkpoint / f"reference-{process}.pt")


def restore_reference(reference: Any, checkpoint: Path, process: int) -> None:
    """Give the reference model the weights that `save_reference` saved, or raise."""
    path = checkpoint / f"reference-{process if _is_sharded(reference) else 0}.pt"
    parts = _own_parts(reference)
    saved = torch.load(path, map_location="cpu", weights_only=True) if path.is_file() else []
    if [part.shape for part in saved] != [part.shape for part in parts]:
        raise UserError(
            f"--sync-ref-model cannot go on from {checkpoint}, as {path.name} is not there or "
            "does not fit. Resume with the options and processes that wrote it, or start a new "
            "run with that checkpoint as --model.",
            key=_KEY,
        )
    for part, values in zip(parts, saved, strict=True):
        part.copy_(values)


def _own_parts(model: Any) -> list[Any]:
    """Return this process's part of each weight, which is all of it but under ZeRO-3 and FSDP."""
    parts = (getattr(weight, "ds_tensor", weight).detach() for weight in model.parameters())
    return [part.to_local() if hasattr(part, "to_local") else part for part in parts]


def _is_sharded(model: Any) -> bool:
    marks = ("ds_tensor", "to_local", "_is_flat_param", "_fsdp_flattened")
    return any(hasattr(weight, mark) for weight in model.parameters() for mark in marks)
