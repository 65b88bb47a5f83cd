"""Reads the difference between a model's tensor and its base's, in float32."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import Array, TensorSource, spans


class Differences:
    """A model less its base. Of a resized table, only the rows that both have count."""

    def __init__(self, model: TensorSource, base: TensorSource) -> None:
        self._model, self._base = model, base

    def changed(self, name: str) -> bool:
        """Say whether a tensor differs, reading it only as far as the first difference."""
        resized = self._model.tensors[name].shape != self._base.tensors[name].shape
        return resized or any(part.any() for part in self._parts(name))

    def squared(self, name: str) -> float:
        """Return the sum of a tensor's squared differences."""
        return sum(float(np.vdot(part, part)) for part in self._parts(name))

    def matrix(self, name: str, index: int, room: int) -> Callable[[], Iterator[Array]]:
        """Return a reader of one matrix of a tensor, by blocks of rows.

        It keeps the first `room` bytes of them, and reads the others again each time.
        """
        rows, columns = self._model.tensors[name].shape[-2:]
        offset, kept = index * rows * columns, dict[int, Array]()

        def blocks() -> Iterator[Array]:
            for start, stop in spans(rows * columns, multiple=columns):
                if (block := kept.get(start)) is None:
                    block = self._read(name, offset + start, offset + stop).reshape(-1, columns)
                    if stop * FLOAT32.itemsize <= room:
                        kept[start] = block
                yield block

        return blocks

    def _parts(self, name: str) -> Iterator[Array]:
        size = min(self._model.tensors[name].size, self._base.tensors[name].size)
        return (self._read(name, *span) for span in spans(size))

    def _read(self, name: str, start: int, stop: int) -> Array:
        values = cast(self._model.read(name, start, stop), FLOAT32)
        with np.errstate(invalid="ignore"):
            values -= cast(self._base.read(name, start, stop), FLOAT32)
        return values
