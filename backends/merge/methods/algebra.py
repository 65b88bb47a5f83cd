"""Sums and inner products that several methods share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement

import numpy as np

from gpudeck.backends.merge.devices import Values
from gpudeck.backends.merge.operands import Kernel, Operands
from gpudeck.backends.weights.tensors import Array, Span


def add_up(terms: Iterable[Values]) -> Values:
    """Add the terms into the first one's memory. Given a generator, it holds two at a time."""
    terms = iter(terms)
    total = next(terms)
    for term in terms:
        total += term
    return total


def scaled(values: Values, factor: Values) -> Values:
    """Multiply the values in place, and return them."""
    if not (isinstance(factor, float) and factor == 1):
        values *= factor
    return values


def combination(operands: Operands, factors: Sequence[float]) -> Kernel:
    """Return a kernel for base + Σ factor·(model − base), or with no base Σ factor·model."""

    def kernel(span: Span) -> Values:
        base = operands.base(span)
        terms = (scaled(operands.delta(i, span, base), float(f)) for i, f in enumerate(factors))
        return rebased(add_up(terms), base)

    return kernel


def rebased(delta: Values, base: Values) -> Values:
    """Add the base, if there is one, to a task vector in place."""
    if base is not None:
        delta += base
    return delta


def inner_products(operands: Operands, vectors: Kernel | None = None) -> Array:
    """Return each pair's inner product: by default of task vectors, or with no base of models.

    Angles and lengths follow from these, so no method needs a whole tensor in memory.
    """

    def measure(span: Span) -> list[Values]:
        found = vectors(span) if vectors else operands.deltas(span, operands.base(span))
        return [a @ b for a, b in combinations_with_replacement(found, 2)]

    sums = finite(operands.total(measure))
    count = math.isqrt(2 * len(sums))
    products = np.empty((count, count))
    products[np.triu_indices(count)] = products.T[np.triu_indices(count)] = sums
    return products


def finite(numbers: Array) -> Array:
    """Return the numbers, or raise if any is NaN or infinite."""
    if not np.isfinite(numbers).all():
        raise FloatingPointError("an input holds NaN or infinite values")
    return numbers
