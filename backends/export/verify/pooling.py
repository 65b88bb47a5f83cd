"""How an embedding model turns the states of a text's tokens into one vector."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpudeck.backends.export.model import Model
from gpudeck.backends.weights.json_files import read_json, read_optional_json
from gpudeck.backends.weights.tensors import Array
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text

# The modes that llama.cpp has, by the names of sentence-transformers' older switches.
_MODES = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "lasttoken"}
_STEPS = re.compile(r"Transformer Pooling( Dense){0,2}( Normalize)?")


class Pooling(NamedTuple):
    """The modules that sentence-transformers runs after a model, where llama.cpp has them too."""

    mode: str  # mean, cls or lasttoken
    projections: list[Path]  # the folders of its Dense modules, in order
    prompts: dict[str, str]

    def embed(self, states: Array) -> Array:
        """Return the embedding, of length 1, for the states of one text's tokens."""
        from safetensors.torch import load_file

        vector = {"mean": states.mean(0), "cls": states[0], "lasttoken": states[-1]}[self.mode]
        for folder in self.projections:
            matrix = load_file(folder / "model.safetensors")["linear.weight"]
            vector = matrix.float().numpy() @ vector
        return np.asarray(vector / np.linalg.norm(vector))


def predicts_tokens(config: Mapping[str, Any]) -> bool:
    """Say whether a config is that of a model that writes text, as one that names no class is."""
    kind = str(next(iter(config.get("architectures") or ()), "ForCausalLM"))
    return kind.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ChatModel"))


def modules_folder(model: Model) -> Path | None:
    """Return the folder with the model's sentence-transformers modules, if it has any."""
    return next((folder for folder in model.folders if (folder / "modules.json").exists()), None)


def read_pooling(model: Model) -> Pooling | None:
    """Return an embedding model's pooling. Refuse one that llama.cpp would compute another way."""
    if (folder := modules_folder(model)) is None:
        return None
    try:
        modules = json.loads(read_text(folder / "modules.json"))
        steps = [(module["type"].split(".")[-1], folder / module["path"]) for module in modules]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{folder / 'modules.json'} is malformed. Save the model again.") from None
    if not _STEPS.fullmatch(" ".join(kind for kind, _ in steps)):
        raise _refusal(f"has the modules {', '.join(kind for kind, _ in steps) or 'none'}")
    config = read_json(steps[1][1] / "config.json")
    named = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, value in config.items()
        if key.startswith("pooling_mode_") and value
    ]
    modes = [_MODES.get(str(m), str(m)) for m in (named if isinstance(named, list) else [named])]
    if len(modes) != 1 or modes[0] not in _MODES.values():
        raise _refusal(f"has the pooling {' and '.join(modes) or 'none'}")
    prompts = read_optional_json(folder / "config_sentence_transformers.json").get("prompts")
    prompts = {k: text for k, text in prompts.items() if text} if isinstance(prompts, dict) else {}
    if prompts and modes == ["mean"] and config.get("include_prompt") is False:
        raise _refusal("leaves its prompt out of the pooling")
    projections = [path for kind, path in steps if kind == "Dense"]
    for path in projections:
        dense = read_json(path / "config.json")
        linear = not dense.get("bias", True) and "Identity" in str(dense.get("activation_function"))
        if not linear or model.config.get("model_type") != "gemma3_text":
            raise _refusal(f"has the Dense module {path.name}")
    return Pooling(modes[0], projections, prompts)


def _refusal(problem: str) -> UserError:
    return UserError(
        f"This embedding model {problem}, so its GGUF file would give other embeddings. llama.cpp "
        "pools by the mean, the first token or the last, and has Dense modules only as in "
        "EmbeddingGemma. Export safetensors instead."
    )
