"""The arithmetic of folding for a stack of experts, each of which has a LoRA of its own."""

from __future__ import annotations

import threading

import numpy as np

from gpudeck.backends.weights.adapters.adapter import Adapter, Edit
from gpudeck.backends.weights.adapters.folded_tensor import stored_rows
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import Array, TensorSource, spans
from gpudeck.backends.weights.views import joined, runs

_KEPT = 3  # a layer's two stacks, and the last one of the layer before


class UpFactors:
    """The B factors of the stacks that were read last, which all threads share.

    PEFT interleaves the experts' columns in B, so one expert's cannot be read alone.
    """

    def __init__(self, file: TensorSource) -> None:
        self._file, self._lock = file, threading.Lock()
        self._kept: dict[str, Array] = {}

    def get(self, name: str, experts: int) -> Array:
        """Return a B factor as it is stored, but with the shape (experts, outputs, rank)."""
        with self._lock:
            if (factor := self._kept.pop(name, None)) is None:
                if len(self._kept) == _KEPT:
                    del self._kept[next(iter(self._kept))]
                factor = self._load(name, experts)
            self._kept[name] = factor
            return factor

    def _load(self, name: str, experts: int) -> Array:
        info = self._file.tensors[name]
        outputs, width = info.shape
        factor = np.empty((experts, outputs, width // experts), info.dtype)
        for start, stop in spans(info.size, multiple=width):
            rows = self._file.read(name, start, stop).reshape(-1, width // experts, experts)
            factor[:, start // width : stop // width] = rows.transpose(2, 0, 1)
        return factor


class FoldedStack:
    """One stack of the base's experts, read as float32 with the adapter's change applied."""

    def __init__(
        self, base: TensorSource, name: str, adapter: Adapter, edit: Edit, up_factors: UpFactors
    ) -> None:
        self._base, self._name, self._file = base, name, adapter.file
        self._edit, self._up_factors = edit, up_factors
        self._experts, self._height, self._width = base.tensors[name].shape
        self._scale = adapter.scale(edit, self._experts)

    def read(self, start: int, stop: int) -> Array:
        width = self._width
        first, last = start // width, -(-stop // width)
        parts = [self._rows(*run) for run in runs(first, last, self._height)]
        values = joined(parts) if parts else np.empty(0, FLOAT32)
        return values[start - first * width : stop - first * width]

    def _rows(self, expert: int, first: int, last: int) -> Array:
        up = self._up_factors.get(str(self._edit.up), self._experts)[expert]
        rank = up.shape[1]
        down = stored_rows(self._file, str(self._edit.down), expert * rank, (expert + 1) * rank)
        left, right = (down.T, up.T) if self._edit.transposed else (up, down)
        change = (self._scale * cast(left[first:last], FLOAT32)) @ cast(right, FLOAT32)
        start = (expert * self._height + first) * self._width
        values = cast(self._base.read(self._name, start, start + change.size), FLOAT32)
        values += change.ravel()
        return values
