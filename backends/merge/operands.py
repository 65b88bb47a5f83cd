"""One output tensor's inputs, as a method sees them: a slice at a time, in float32 or better."""

from __future__ import annotations

import threading
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, TypeVar

import numpy as np

from gpudeck.backends.merge.devices import Device, Values
from gpudeck.backends.merge.step import Step, StoredTensor
from gpudeck.backends.weights.dtypes import FLOAT32, FLOAT64, cast
from gpudeck.backends.weights.stream import row_spans
from gpudeck.backends.weights.tensors import Array, Span
from gpudeck.backends.weights.thread_pool import NestedThreadPool

T = TypeVar("T")
Kernel = Callable[[Span], Values]  # computes one slice, as a new array

BETWEEN_PASSES = 16 << 20  # bytes that methods may keep, to save computing them again
_thread = threading.local()


class Operands:
    """Reads the inputs of one output tensor, a slice at a time.

    Slices are flat, hold whole rows of the last axis, and are the caller's to overwrite.
    """

    def __init__(self, step: Step, device: Device, pool: NestedThreadPool, seed: int) -> None:
        self.step, self.device, self.xp = step, device, device.xp
        self.each, self.shared = step.each, step.shared
        self.shape, self.size = step.output.shape, step.output.size
        self.indices = range(len(step.models))
        self.spans = row_spans(step.output, device.slice_size)
        self.dtype = FLOAT64 if step.output.dtype == FLOAT64 else FLOAT32
        self.allowance = BETWEEN_PASSES // pool.threads  # each may be on a tensor of its own
        self._pool = pool
        self._seed = seed

    def base(self, span: Span) -> Values:
        """Return a slice of the base, or None in a merge that has none."""
        return self.step.base and self._load(self.step.base, span)

    def model(self, index: int, span: Span) -> Values:
        return self._load(self.step.models[index], span)

    def delta(self, index: int, span: Span, base: Values) -> Values:
        """Return a slice of a task vector; with no base, of the model itself."""
        values = self.model(index, span)
        if base is not None:
            values -= base
        return values

    def deltas(self, span: Span, base: Values) -> list[Values]:
        return [self.delta(index, span, base) for index in self.indices]

    def rows(self, values: Values) -> Values:
        return values.reshape(-1, self.shape[-1] if self.shape else 1)

    def scan(self, measure: Callable[[Span], T]) -> list[T]:
        """Call `measure` on every slice, in parallel, and return the results in order."""
        return self._pool.map(measure, self.spans)

    def total(self, measure: Callable[[Span], list[Any]]) -> Array:
        """Sum each slice's numbers, in one order whatever the threads do."""
        parts = self.scan(lambda span: [float(number) for number in measure(span)])
        return np.asarray(np.sum(parts, axis=0))

    def random(self, index: int, span: Span) -> np.random.Generator:
        """Return a generator whose draws depend only on the seed, tensor, model and slice.

        A thread has one generator, set anew by each call: making one costs more than a mask.
        """
        if not hasattr(_thread, "generator"):
            _thread.generator = np.random.Generator(np.random.SFC64())
        generator: np.random.Generator = _thread.generator
        key = f"{self._seed} {index} {span[0]} {self.step.output.name}".encode()
        generator.bit_generator.state = {
            "bit_generator": "SFC64",
            "state": {"state": np.frombuffer(blake2b(key, digest_size=32).digest(), np.uint64)},
            "has_uint32": 0,
            "uinteger": 0,
        }
        return generator

    def _load(self, stored: StoredTensor, span: Span) -> Values:
        values = stored.read(*span)
        if self.step.load_as is not None:
            values = cast(values, self.step.load_as)
        return self.device.put(values, self.dtype)
