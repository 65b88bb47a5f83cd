"""The dtypes of stored tensors, and conversion that never hides an overflow.

numpy cannot compute with BFLOAT16 values, or `astype` them: `cast` them to FLOAT32 first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpudeck.backends.weights import half_precision
from gpudeck.backends.weights.tensors import Array, TensorInfo
from gpudeck.common.errors import UserError

DType = np.dtype[Any]


class bfloat(np.void):  # type: ignore[misc]  # numpy appends the width: the name is "bfloat16"
    """Two opaque bytes. ml_dtypes has the real thing, but takes a second to import."""


BFLOAT16: DType = np.dtype((bfloat, 2))
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# By torch's names, which are also what `dtype.name` gives and config.json holds.
FLOATS = {dtype.name: dtype for dtype in (BFLOAT16, FLOAT16, FLOAT32, FLOAT64)}

# By the names in a safetensors header.
STORED: dict[str, DType] = {
    "BF16": BFLOAT16,
    "F16": FLOAT16,
    "F32": FLOAT32,
    "F64": FLOAT64,
    "BOOL": np.dtype(np.bool_),
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}

# FP8 codes are opaque, and only `float8.py` reads them.
FLOAT8_E4M3: DType = np.dtype([("e4m3", np.uint8)])
FLOAT8: dict[str, DType] = {"F8_E4M3": FLOAT8_E4M3, "F8_E5M2": np.dtype([("e5m2", np.uint8)])}

_INFINITY_BITS = {BFLOAT16: 0x7F80, FLOAT16: 0x7C00}
_ROUND = {BFLOAT16: half_precision.round_bfloat16, FLOAT16: half_precision.round_float16}
_SAFE_SQUARE = 60_000.0**2  # float16 ends at 65,504


def is_float(dtype: DType) -> bool:
    """Say whether a dtype is floating, which numpy does not know of BFLOAT16."""
    return dtype.kind == "f" or dtype == BFLOAT16


def main_dtype(tensors: Iterable[TensorInfo]) -> DType:
    """Return the floating dtype that holds most of the values."""
    counts: Counter[DType] = Counter()
    for info in tensors:
        if is_float(info.dtype):
            counts[info.dtype] += info.size
    return max(counts, key=counts.__getitem__, default=FLOAT32)


def cast(values: Array, dtype: DType) -> Array:
    """Round to the nearest, ties to even, as torch does. It may return `values` itself."""
    if values.dtype == dtype:
        return values
    if not values.size:
        return np.empty(values.shape, dtype)
    if values.dtype == BFLOAT16:
        return cast(half_precision.widen_bfloat16(values.ravel()).reshape(values.shape), dtype)
    if values.dtype == FLOAT16 and all_finite(values):
        return cast(half_precision.widen_float16(values.ravel()).reshape(values.shape), dtype)
    if _rounds_quickly(values, dtype):
        return _ROUND[dtype](values.flatten()).view(dtype).reshape(values.shape)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype != BFLOAT16:
            return values.astype(dtype)
        wide = values.astype(FLOAT32).ravel()
    wide[np.isnan(wide)] = np.nan  # rounding would carry some NaNs' payloads into a zero
    return half_precision.round_bfloat16(wide).view(dtype).reshape(values.shape)


def _rounds_quickly(values: Array, dtype: DType) -> bool:
    """Say whether `half_precision` can round these: their norm shows that all will fit."""
    if values.dtype != FLOAT32 or dtype not in _ROUND or not values.size:
        return False
    return bool(np.vdot(values, values) < _SAFE_SQUARE)


def convert(values: Array, dtype: DType, name: str) -> Array:
    """Cast values that may be overwritten. Raise, naming the tensor, for a NaN or an infinity."""
    if _rounds_quickly(values, dtype):
        return _ROUND[dtype](values.ravel()).view(dtype).reshape(values.shape)
    result = cast(values, dtype)
    if not is_float(dtype) or all_finite(result):
        return result
    if all_finite(values):
        problem = (
            f"overflows {dtype.name}: it reaches {float(np.abs(cast(values, FLOAT64)).max()):.3g}."
        )
        fix = "Choose bfloat16 or float32 for the output."
    else:
        problem = "holds NaN or infinite values."
        fix = "Check the inputs: a run that diverged saves such weights."
    raise UserError(f"Tensor {name} {problem} {fix}", cause="diverged")


def all_finite(values: Array) -> bool:
    if not values.size:
        return True
    if (infinity := _INFINITY_BITS.get(values.dtype)) is None:
        return bool(np.isfinite(values).all())
    # numpy tests 16-bit floats one at a time; two integer maxima, one per sign, are vectorised.
    return bool(
        values.view(np.int16).max() < infinity and values.view(np.uint16).max() < 0x8000 + infinity
    )
