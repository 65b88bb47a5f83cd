"""What a model is to merge and export: named tensors that can be read a slice at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
Span = tuple[int, int]

# Values. Smaller slices leave threads waiting for the global lock; larger ones miss the cache.
SLICE = 3 << 17


class TensorInfo(NamedTuple):
    """A tensor's name, shape and dtype, without its values."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def row_size(self) -> int:
        """Return how many values share one index of the first axis."""
        return math.prod(self.shape[1:])


class TensorSource(Protocol):
    """A read-only model: files on disk, or a computed view such as a base with an adapter."""

    @property
    def tensors(self) -> Mapping[str, TensorInfo]: ...

    def read(self, name: str, start: int, stop: int) -> Array:
        """Return values `start:stop` of the tensor in C order, as a new, writable 1-D array.

        The array has the tensor's dtype, or a wider one where the source computed it.
        Several threads may call this at once.
        """


class ConfiguredSource(TensorSource, Protocol):
    """A `TensorSource` with its model's config."""

    config: dict[str, Any]


def read_tensor(source: TensorSource, name: str) -> Array:
    """Return a whole tensor, with its shape."""
    info = source.tensors[name]
    return source.read(name, 0, info.size).reshape(info.shape)


def spans(size: int, *, multiple: int = 1, step: int = SLICE) -> list[Span]:
    """Cut `0:size` into pieces of about `step` values, each at a multiple of `multiple`."""
    multiple = max(multiple, 1)
    step = max(step // multiple, 1) * multiple
    return [(start, min(start + step, size)) for start in range(0, size, step)]
