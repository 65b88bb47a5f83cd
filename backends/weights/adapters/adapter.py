"""An adapter's folder, read as what it does to each tensor of its base."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.checkpoint import open_file
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.common.errors import UserError

_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_UNFOLDABLE = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "use_bdlora",
    "use_qalora",
)
# These start by changing the base, so the adapter alone is not the difference from it.
_CHANGES_BASE = ("astra", "corda", "loftq", "lora_ga", "olora", "pissa")

# How a saved name ends: the parameter of the module that it bears on, and as which part.
_ENDINGS = {
    "lora_A.weight": ("weight", "down"),
    "lora_B.weight": ("weight", "up"),
    "lora_embedding_A": ("weight", "down"),
    "lora_embedding_B": ("weight", "up"),
    "lora_B.bias": ("bias", "shift"),
    "lora_magnitude_vector": ("weight", "magnitude"),
    "lora_magnitude_vector.weight": ("weight", "magnitude"),
    "token_adapter.trainable_tokens_delta": ("weight", "tokens"),
}
_COPIED = re.compile(r"\.modules_to_save(\.default)?(?=\.)")
_WRAPPED = re.compile(r"(\.token_adapter)?\.(base_layer|original_module)(?=\.)")


@dataclass
class Edit:
    """The adapter's tensors, by name, that bear on one tensor of the base."""

    module: str
    beneath: str | None = None  # a copy of the base's tensor, saved because it may be resized
    whole: str | None = None  # a trained copy, which replaces it
    down: str | None = None  # LoRA's A
    up: str | None = None  # LoRA's B
    magnitude: str | None = None  # DoRA's
    shift: str | None = None  # B's bias
    tokens: str | None = None  # new rows for the trainable tokens
    parameter: str | None = None  # its loaded name, where `target_parameters` chose it
    transposed: bool = False  # whether B·A is the transpose of each matrix of such a parameter


class Adapter:
    """An opened LoRA adapter: its config, its tensors, and its `Edit` of each base tensor.

    A LoRA on a parameter is saved without the parameter's name. Here it is listed as if it were on
    a weight, behind one `.base_layer` for each LoRA around it; `parameters.py` names it.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._config_path = folder / "adapter_config.json"
        self.config = read_optional_json(self._config_path)
        self._refuse_unfoldable()
        path = next((folder / name for name in _FILES if (folder / name).exists()), None)
        self.file = open_file(path or folder / _FILES[0])
        self.edits: dict[str, Edit] = {}
        for saved in self.file.tensors:
            name, part = _meaning(saved.removeprefix("base_model.model."))
            setattr(self.edits.setdefault(name, Edit(name.rpartition(".")[0])), part, saved)
        for name, edit in self.edits.items():
            if bool(edit.up) != bool(edit.down) or (edit.magnitude and not edit.up):
                raise UserError(f"{folder} has only part of the LoRA of {name}. Save it again.")
        if not self.edits:
            raise UserError(f"{folder} holds an adapter with no tensors. Save it again.")

    def scale(self, edit: Edit, matrices: int = 1) -> float:
        """Return the factor that B·A is multiplied by, in a tensor of so many matrices."""
        key = edit.parameter or edit.module
        down = edit.down or self.edits.get(f"{edit.module}.weight", edit).down
        rank = self._setting("r", "rank_pattern", key)
        if down is None or not rank or self.file.tensors[down].shape[:1] != (rank * matrices,):
            raise UserError(
                f"{self._config_path} gives {key} rank {rank:g}, which its tensors do not "
                "have. Use the config that was saved with them, and the base that it names."
            )
        alpha = self._setting("lora_alpha", "alpha_pattern", key)
        return alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank)

    def token_ids(self, module: str) -> list[int]:
        ids: Any = self.config.get("trainable_token_indices")
        if isinstance(ids, dict):
            # A tied head follows its embedding, and is not listed.
            ids = ids[max(ids, key=module.endswith)] if ids else None
        return list(ids or ())

    def _setting(self, key: str, patterns: str, module: str) -> float:
        try:
            for pattern, value in (self.config.get(patterns) or {}).items():
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    return float(value)
            return float(self.config.get(key, 8))  # PEFT's default for both
        except (re.error, AttributeError, TypeError, ValueError):
            raise UserError(
                f"{self._config_path}: '{key}' must be a number, and '{patterns}' must map "
                "regular expressions to numbers."
            ) from None

    def _refuse_unfoldable(self) -> None:
        kind, start = self.config.get("peft_type"), str(self.config.get("init_lora_weights"))
        if str(kind).upper() != "LORA":
            problem = f"peft_type {kind}"
        elif start.lower().startswith(_CHANGES_BASE):
            problem = f"init_lora_weights {start}, which changes the base"
        elif not (problem := ", ".join(key for key in _UNFOLDABLE if self.config.get(key))):
            return
        raise UserError(
            f"{self._config_path}: cannot fold an adapter with {problem}. LoRA, rsLoRA and DoRA "
            "are supported; merge others with PEFT's merge_and_unload, and use its output."
        )


def _meaning(saved: str) -> tuple[str, str]:
    """Return the tensor of the model that a saved one bears on, and its field of `Edit`."""
    for ending, (parameter, part) in _ENDINGS.items():
        if saved.endswith(f".{ending}"):
            name = f"{saved.removesuffix(ending)}{parameter}"
            return name if part in ("down", "up") else _WRAPPED.sub("", name), part
    if _WRAPPED.search(saved):
        return _WRAPPED.sub("", saved), "beneath"
    return _COPIED.sub("", saved), "whole"
