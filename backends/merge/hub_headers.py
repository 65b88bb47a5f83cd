"""Reads a Hub model's shapes without its weights, so that a dry run downloads almost nothing."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from gpudeck.backends.merge.inputs import fetch
from gpudeck.backends.sources.checkpoints import has_weights
from gpudeck.backends.sources.locating import fetch_model, hub_id, is_adapter
from gpudeck.backends.weights.checkpoint import is_recomputed, open_checkpoint, read_config
from gpudeck.backends.weights.dtypes import STORED
from gpudeck.backends.weights.tensors import Array, ConfiguredSource, TensorInfo
from gpudeck.common.errors import UserError


class _ShapesOnly:
    """Weights with their real shapes, which read as zeros."""

    def __init__(self, folder: Path, tensors: list[TensorInfo]) -> None:
        self.config = read_config(folder)
        self.tensors = {info.name: info for info in tensors if not is_recomputed(info)}

    def read(self, name: str, start: int, stop: int) -> Array:
        return np.zeros(stop - start, self.tensors[name].dtype)


def open_hosted(name: str) -> tuple[Path, ConfiguredSource | None] | None:
    """Open a Hub model from its headers. Return None if the Hub cannot give them alone."""
    from huggingface_hub import get_safetensors_metadata

    repo, revision = hub_id(name) or (name, None)
    try:
        folder = fetch_model(name, weights=False)
    except UserError:
        return None
    if is_adapter(folder):
        return fetch(name)
    if has_weights(folder):
        return folder, open_checkpoint(folder)
    try:
        files = get_safetensors_metadata(repo, revision=revision).files_metadata.values()
        tensors = [
            TensorInfo(key, tuple(entry.shape), STORED[entry.dtype])
            for file in files
            for key, entry in file.tensors.items()
        ]
    except Exception:  # the client's network errors have no common base class
        return None
    return folder, _ShapesOnly(folder, tensors)
