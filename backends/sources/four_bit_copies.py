"""Tells whether a bitsandbytes 4-bit model is a copy of a given model, from their values."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gpudeck.backends.weights.checkpoint import open_checkpoint, open_file, weight_files
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import TensorSource, read_tensor

_BLOCK = 64  # values that share a scale
_SAMPLE = 1 << 16  # values that are compared, from the start of each tensor
_SLACK = 0.004  # of a block's largest value: a tie between two levels, or a cast to bfloat16


def is_copy_of(quantised: Path, original: Path) -> bool:
    """Say whether the start of each tensor of a 4-bit model is what quantising the other gives.

    Training moves some values of a tensor past the next level, so a fine-tune does not pass.
    """
    model = open_checkpoint(original)
    files = [open_file(path) for path in weight_files(quantised)]
    homes = {name: file for file in files for name in file.tensors}
    packed = {name.removesuffix(".quant_map") for name in homes if name.endswith(".quant_map")}
    plain = [name for name in homes if name in model.tensors and name not in packed]
    return (
        bool(packed)
        and packed <= model.tensors.keys() & homes.keys()
        and all(_same_levels(homes, model, name) for name in packed)
        and all(_same_values(homes[name], model, name) for name in plain)
    )


def _same_levels(homes: Mapping[str, TensorSource], model: TensorSource, name: str) -> bool:
    file, size = homes[name], model.tensors[name].size
    levels = cast(read_tensor(homes[f"{name}.quant_map"], f"{name}.quant_map"), FLOAT32)
    if file.tensors[name].nbytes != -(-size // 2) or levels.shape != (16,):
        return False
    count = min(size, _SAMPLE) // _BLOCK * _BLOCK
    pairs = file.read(name, 0, count // 2 // file.tensors[name].dtype.itemsize).view(np.uint8)
    stored = levels[np.stack([pairs >> 4, pairs & 15], axis=1).ravel()]
    blocks = cast(model.read(name, 0, count), FLOAT32).reshape(-1, _BLOCK)
    scaled = (blocks / np.abs(blocks).max(axis=1, keepdims=True).clip(1e-30)).ravel()
    nearest = np.abs(scaled - levels[:, None]).min(axis=0)
    return bool((np.abs(scaled - stored) <= nearest + 2 * _SLACK).all())


def _same_values(file: TensorSource, model: TensorSource, name: str) -> bool:
    if file.tensors[name].shape != model.tensors[name].shape:
        return False
    count = min(model.tensors[name].size, _SAMPLE)
    ours, theirs = (cast(source.read(name, 0, count), FLOAT32) for source in (file, model))
    return bool(np.allclose(ours, theirs, rtol=_SLACK, atol=1e-7))
