"""Reads FP8 weights with their scales, as the floating values that they stand for."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpudeck.backends.weights.dtypes import FLOAT8_E4M3, FLOAT32, DType, cast, is_float
from gpudeck.backends.weights.safetensors_file import quantised_error
from gpudeck.backends.weights.tensors import Array, TensorInfo, TensorSource
from gpudeck.backends.weights.views import joined, runs

# Despite its name, `_scale_inv` multiplies the stored values too.
SCALE_ENDINGS = ("_scale_inv", "_scale")
# These scale activations and the attention cache as the model runs, and not the weights.
RUNTIME_SCALES = (
    *(".input_scale", ".input_scale_ub", ".output_scale", "activation_scale"),
    *(".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale"),
)


def is_plain_float8(settings: Any) -> bool:
    """Say whether a quantization_config describes FP8 weights that only need their scales."""
    if not isinstance(settings, dict):
        return False
    method = settings.get("quant_method")
    if method == "compressed-tensors":
        weights = _weight_schemes(settings)
        eight = all(w.get("type") == "float" and w.get("num_bits") == 8 for w in weights)
        plain = settings.get("format") in ("float-quantized", "naive-quantized")
        return bool(weights) and eight and plain and not settings.get("transform_config")
    if method == "modelopt":
        return settings.get("quant_algo") == "FP8"
    return method in ("fp8", "fbgemm_fp8")


def block_sizes(settings: Mapping[str, Any]) -> list[tuple[int, int]]:
    """Return the rows and columns of the blocks that a quantization_config gives one scale."""
    schemes = _weight_schemes(settings)
    sizes = [settings.get("weight_block_size"), *(w.get("block_structure") for w in schemes)]
    sizes += [[1, scheme.get("group_size")] for scheme in schemes]
    return [
        (size[0], size[1])
        for size in sizes
        if isinstance(size, list) and len(size) == 2
        if all(isinstance(length, int) and length > 0 for length in size)
    ]


def _weight_schemes(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    groups = settings.get("config_groups")
    listed = groups.values() if isinstance(groups, dict) else ()
    schemes = (group.get("weights") for group in listed if isinstance(group, dict))
    return [scheme for scheme in schemes if isinstance(scheme, dict)]


class ScaledTensor:
    """An FP8 matrix, or a stack of them, with a scale for the whole, each row or each block."""

    def __init__(
        self,
        folder: Path,
        values: tuple[TensorSource, TensorInfo],
        scales: tuple[TensorSource, TensorInfo],
        blocks: list[tuple[int, int]],
    ) -> None:
        (self._file, self._info), (self._scales_file, self._scales) = values, scales
        block = _block(self._info.shape, self._scales.shape, blocks)
        if block is None or not is_float(self._scales.dtype):
            shape = f"{self._scales.dtype.name} {list(self._scales.shape)}"
            problem = f"{self._scales.name} is {shape}, which fits no known layout of FP8 scales"
            raise quantised_error(folder, problem)
        self._block = block

    def read(self, start: int, stop: int) -> Array:
        """Return values `start:stop` as float32."""
        height, width = self._info.shape[-2:]
        first, last = start // width, -(-stop // width)
        parts = [self._rows(*run).ravel() for run in runs(first, last, height)]
        values = joined(parts) if parts else np.empty(0, FLOAT32)
        return values[start - first * width : stop - first * width]

    def _rows(self, matrix: int, first: int, last: int) -> Array:
        (height, width), (tall, wide) = self._info.shape[-2:], self._block
        start = (matrix * height + first) * width
        codes = self._file.read(self._info.name, start, start + (last - first) * width)
        values = _values(self._info.dtype).take(codes.view(np.uint8)).reshape(-1, width)
        down, across = -(-height // tall), -(-width // wide)
        top, bottom = first // tall, -(-last // tall)
        offset = matrix * down if self._scales.size > 1 else 0
        span = (offset + top) * across, (offset + bottom) * across
        scales = cast(self._scales_file.read(self._scales.name, *span), FLOAT32).reshape(-1, across)
        if across > 1:
            scales = scales.repeat(wide, axis=1)[:, :width]
        with np.errstate(invalid="ignore"):  # a NaN is reported when it is written
            values *= scales[np.arange(first, last) // tall - top]
        return values


def _block(
    shape: tuple[int, ...], grid: tuple[int, ...], blocks: list[tuple[int, int]]
) -> tuple[int, int] | None:
    """Return the size of the block that has one scale, or None if the shapes do not show it."""
    if len(shape) not in (2, 3) or 0 in shape:
        return None
    *stack, height, width = shape
    if set(grid) <= {1} or list(grid) == stack:
        return height, width
    if not stack and grid == (height,):
        return 1, width
    for tall, wide in *blocks, (1, width), (height, width):
        if grid == (*stack, -(-height // tall), -(-width // wide)):
            return tall, wide
    return None


@cache
def _values(dtype: DType) -> Array:
    """Return the value of each of a format's 256 codes."""
    codes = np.arange(256)
    if dtype != FLOAT8_E4M3:  # E5M2 is the top byte of a float16
        return (codes << 8).astype(np.uint16).view(np.float16).astype(FLOAT32)
    exponent, fraction = codes >> 3 & 15, codes & 7
    size = np.where(exponent, (8 + fraction) * 2.0 ** (exponent - 10), fraction * 2.0**-9)
    size[codes & 127 == 127] = np.nan
    return np.where(codes & 128, -size, size).astype(FLOAT32)
