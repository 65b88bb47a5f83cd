"""How an embedding model turns the states of a text's tokens into one vector."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpudeck.backends.export.model import Model
from gpudeck.backends.weights.json_files import read_json
from gpudeck.backends.weights.sentence_modules import (
    modules_home,
    pooling_modes,
    read_modules,
    read_prompts,
)
from gpudeck.backends.weights.tensors import Array
from gpudeck.common.errors import UserError

_MODES = ("mean", "cls", "lasttoken")  # those that llama.cpp has
_STEPS = re.compile(r"Pooling( Dense){0,2}( Normalize)?")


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


def read_pooling(model: Model) -> Pooling | None:
    """Return an embedding model's pooling. Refuse one that llama.cpp would compute another way."""
    if (folder := modules_home(model.folders)) is None:
        return None
    steps = [(kind, folder / path) for kind, path in read_modules(folder)]
    if not _STEPS.fullmatch(" ".join(kind for kind, _ in steps)):
        raise _refusal(f"has the modules {', '.join(kind for kind, _ in steps) or 'none'}")
    config, prompts = read_json(steps[0][1] / "config.json"), read_prompts(folder)
    if len(modes := pooling_modes(config)) != 1 or modes[0] not in _MODES:
        raise _refusal(f"has the pooling {' and '.join(modes) or 'none'}")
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
