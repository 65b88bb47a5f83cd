"""One line of a plan: an output tensor, with the tensors and parameters that make it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gpudeck.backends.weights.dtypes import DType
from gpudeck.backends.weights.stream import Reader
from gpudeck.backends.weights.tensors import TensorInfo


class StoredTensor(NamedTuple):
    """An input tensor, with the function that reads it."""

    info: TensorInfo
    read: Reader


class Step(NamedTuple):
    """An output tensor, with the tensors and parameters that make it."""

    output: TensorInfo
    base: StoredTensor | None
    models: tuple[StoredTensor, ...]
    each: Mapping[str, list[float]]  # parameters with a value per model
    shared: Mapping[str, float]
    load_as: DType | None  # inputs are rounded to this first
