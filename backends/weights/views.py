"""Models that show another model's values under other names or in another arrangement."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import Array, ConfiguredSource, TensorInfo


class Pieces(NamedTuple):
    """A tensor that is made of equally long runs of values, each from `start` of a source's."""

    info: TensorInfo
    names: Sequence[str]
    start: int = 0


class Rearranged:
    """A model in which some tensors are replaced, each by any number of new ones."""

    def __init__(self, source: ConfiguredSource, changes: Mapping[str, Sequence[Pieces]]) -> None:
        self._source, self.config = source, dict(source.config)
        self._pieces = {new.info.name: new for made in changes.values() for new in made}
        self.tensors: dict[str, TensorInfo] = {}
        for name, info in source.tensors.items():
            infos = [new.info for new in changes[name]] if name in changes else [info]
            self.tensors |= {shown.name: shown for shown in infos}

    def read(self, name: str, start: int, stop: int) -> Array:
        if not (pieces := self._pieces.get(name)):
            return self._source.read(name, start, stop)
        parts = [
            self._source.read(pieces.names[index], pieces.start + first, pieces.start + last)
            for index, first, last in runs(start, stop, pieces.info.size // len(pieces.names))
        ]
        return joined(parts) if parts else np.empty(0, pieces.info.dtype)


class Transposed:
    """A model in which each matrix of some stacks of matrices is transposed.

    Each thread keeps the last matrix that it read.
    """

    def __init__(self, source: ConfiguredSource, names: Collection[str]) -> None:
        self._source, self._names, self._recent = source, set(names), threading.local()
        self.config, self.tensors = dict(source.config), dict(source.tensors)
        for name in names:
            count, rows, columns = self.tensors[name].shape
            self.tensors[name] = self.tensors[name]._replace(shape=(count, columns, rows))

    def read(self, name: str, start: int, stop: int) -> Array:
        if name not in self._names or start == stop:
            return self._source.read(name, start, stop)
        found = runs(start, stop, self.tensors[name].row_size)
        return joined(
            [self._matrix(name, index)[first:last].copy() for index, first, last in found]
        )

    def _matrix(self, name: str, index: int) -> Array:
        if getattr(self._recent, "place", None) != (name, index):
            info = self._source.tensors[name]
            self._recent.place = self._recent.values = None
            values = self._source.read(name, index * info.row_size, (index + 1) * info.row_size)
            self._recent.values = values.reshape(info.shape[1:]).T.ravel()
            self._recent.place = name, index
        matrix: Array = self._recent.values
        return matrix


def renamed(source: ConfiguredSource, names: Mapping[str, str]) -> Rearranged:
    """Return a model in which some tensors have new names."""
    infos = {old: source.tensors[old]._replace(name=new) for old, new in names.items()}
    return Rearranged(source, {old: [Pieces(info, [old])] for old, info in infos.items()})


def runs(start: int, stop: int, length: int) -> list[tuple[int, int, int]]:
    """Cut `start:stop` at the multiples of `length`, into each run's index, start and stop."""
    if start == stop:
        return []
    return [
        (index, max(start - index * length, 0), min(stop - index * length, length))
        for index in range(start // length, -(-stop // length))
    ]


def joined(parts: Sequence[Array]) -> Array:
    """Concatenate values, as float32 if their dtypes differ."""
    if len(parts) == 1:
        return parts[0]
    if any(part.dtype != parts[0].dtype for part in parts):
        parts = [cast(part, FLOAT32) for part in parts]
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
