"""The arithmetic of folding, for one tensor, a few rows at a time and in float32."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from gpudeck.backends.weights.adapters.adapter import Adapter, Edit
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import Array, TensorSource, read_tensor, spans
from gpudeck.common.errors import UserError

Rows = Callable[[int, int], Array]  # rows `first:last` as a new float32 matrix


def stored_rows(source: TensorSource, name: str, first: int, last: int) -> Array:
    """Read a tensor's rows `first:last` as a float32 matrix."""
    width = source.tensors[name].row_size
    return cast(source.read(name, first * width, last * width), FLOAT32).reshape(-1, width)


def resized_rows(source: TensorSource, name: str) -> Rows:
    """Return a reader whose rows past the end are the mean row, as in transformers."""
    info = source.tensors[name]
    stored, count = partial(stored_rows, source, name), info.shape[0]
    mean = sum(stored(*span).sum(0, np.float64) for span in _row_spans(info.shape)) / count

    def rows(first: int, last: int) -> Array:
        values = np.full((last - first, info.row_size), mean, FLOAT32)
        if first < count:
            values[: count - first] = stored(first, min(last, count))
        return values

    return rows


class FoldedTensor:
    """One tensor of the base, read with the adapter's change applied.

    `transposed` says that it is stored input by output, as embeddings and GPT-2's layers are.

    `recent` is shared by a model's tensors: each thread keeps the factors of its last one only.
    """

    def __init__(
        self,
        base: Rows,
        shape: tuple[int, ...],
        adapter: Adapter,
        edit: Edit,
        transposed: bool,
        recent: threading.local,
    ) -> None:
        self.shape = shape
        self._base, self._adapter, self._edit = base, adapter, edit
        self._transposed, self._recent = transposed, recent
        self._scale = adapter.scale(edit) if edit.up or edit.shift else 0.0
        self._token_ids = np.array(adapter.token_ids(edit.module) if edit.tokens else [], int)
        self._column_norms: Array | None = None
        self._lock = threading.Lock()
        self._check_shapes()

    def read(self, start: int, stop: int) -> Array:
        width = max(math.prod(self.shape[1:]), 1)
        first, last = start // width, -(-stop // width)
        values = self._sum(first, last)
        if name := self._edit.magnitude:
            if self._transposed:
                values *= self._load(name).reshape(-1) / self._norms_of_columns()
            else:
                norms = np.sqrt(np.einsum("ij,ij->i", values, values))
                values *= (self._load(name).reshape(-1)[first:last] / norms)[:, None]
        if name := self._edit.tokens:
            for index in np.flatnonzero((self._token_ids >= first) & (self._token_ids < last)):
                row = stored_rows(self._adapter.file, name, int(index), int(index) + 1)
                values[self._token_ids[index] - first] = row[0]
        return values.reshape(-1)[start - first * width : stop - first * width]

    def _sum(self, first: int, last: int) -> Array:
        values, edit = self._base(first, last), self._edit
        if edit.up and edit.down:
            left, right = self._factors(edit.up, edit.down)
            values += left[first:last] @ right
        if edit.shift:
            values += self._scale * stored_rows(self._adapter.file, edit.shift, first, last)
        return values

    def _factors(self, up: str, down: str) -> tuple[Array, Array]:
        if getattr(self._recent, "name", None) != up:
            self._recent.name = self._recent.factors = None
            b, a = self._load(up), self._load(down)
            b, a = b.reshape(len(b), -1), a.reshape(len(a), -1)
            b *= self._scale
            self._recent.name, self._recent.factors = up, (a.T, b.T) if self._transposed else (b, a)
        factors: tuple[Array, Array] = self._recent.factors
        return factors

    def _norms_of_columns(self) -> Array:
        with self._lock:
            if self._column_norms is None:
                blocks = (self._sum(*span) for span in _row_spans(self.shape))
                squares = sum(np.square(block).sum(0, np.float64) for block in blocks)
                self._column_norms = np.sqrt(squares).astype(FLOAT32)
            return self._column_norms

    def _load(self, name: str) -> Array:
        return cast(read_tensor(self._adapter.file, name), FLOAT32)

    def _check_shapes(self) -> None:
        edit, saved = self._edit, self._adapter.file.tensors
        outputs, inputs = self.shape[0], math.prod(self.shape[1:])
        sizes = {edit.shift: outputs, edit.tokens: len(self._token_ids) * inputs}
        fits = all(0 <= token < outputs for token in self._token_ids)
        if self._transposed:
            outputs, inputs = inputs, outputs
        sizes[edit.magnitude] = outputs
        if edit.up and edit.down:
            rank = saved[edit.down].shape[0]
            sizes |= {edit.up: outputs * rank, edit.down: rank * inputs}
        if not fits or any(name and saved[name].size != size for name, size in sizes.items()):
            raise UserError(
                f"The adapter in {self._adapter.folder} does not fit its base: there, "
                f"{edit.module} has the shape {list(self.shape)}. Name the model that it was "
                "trained on as its base."
            )


def _row_spans(shape: tuple[int, ...]) -> list[tuple[int, int]]:
    width = math.prod(shape[1:])
    return [(a // width, b // width) for a, b in spans(shape[0] * width, multiple=width)]
