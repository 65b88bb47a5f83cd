"""Interpolation along a sphere. Each result is a weighted sum, with factors from the angles."""

from __future__ import annotations

import math

import numpy as np

from gpudeck.backends.merge.devices import Values
from gpudeck.backends.merge.methods.algebra import (
    add_up,
    combination,
    inner_products,
    rebased,
    scaled,
)
from gpudeck.backends.merge.operands import Kernel, Operands
from gpudeck.backends.weights.tensors import Array, Span

_SLERP_STRAIGHT = 0.9995  # above this cosine, the arc is taken as a line
_NUSLERP_STRAIGHT = 1 - 1e-12


def slerp(operands: Operands) -> Kernel:
    """Go `t` of the way along the arc from the base to the model."""

    def ends(span: Span) -> list[Values]:
        return [operands.base(span), operands.model(0, span)]

    products = inner_products(operands, ends)[np.triu_indices(2)]
    factors = [float(f) for f in _arc(products, operands.shared["t"], _SLERP_STRAIGHT)]
    return lambda span: add_up(map(scaled, ends(span), factors))


def nuslerp(operands: Operands) -> Kernel:
    """Interpolate along the arc between two models or task vectors, whole or by row or column."""
    first, second = operands.each["weight"]
    t = second / (first + second) if abs(first + second) >= 1e-6 else 0.5
    if operands.shared["nuslerp_flatten"] or len(operands.shape) < 2:
        products = inner_products(operands)[np.triu_indices(2)]
        return combination(operands, _arc(products, t, _NUSLERP_STRAIGHT).tolist())
    by_column = None
    if operands.shared["nuslerp_row_wise"]:
        by_column = _arc(_column_products(operands), t, _NUSLERP_STRAIGHT)

    def kernel(span: Span) -> Values:
        base = operands.base(span)
        a, b = map(operands.rows, operands.deltas(span, base))
        if by_column is None:
            sums = [
                operands.device.get(p.sum(axis=1, keepdims=True)) for p in (a * a, a * b, b * b)
            ]
            factors = _arc(np.array(sums, np.float64), t, _NUSLERP_STRAIGHT)
        else:
            factors = by_column.take(np.arange(*span), axis=1, mode="wrap").reshape(2, *a.shape)
        terms = map(scaled, (a, b), operands.device.put(factors, operands.dtype))
        return rebased(add_up(terms).reshape(-1), base)

    return kernel


def multislerp(operands: Operands) -> Kernel:
    """Take the weighted mean of the directions, at the weighted mean of the lengths."""
    weights, eps = np.array(operands.each["weight"]), operands.shared["eps"]
    if len(weights) == 1:
        return combination(operands, [1.0])
    if operands.shared["normalize_weights"]:
        weights /= weights.sum()
    products = inner_products(operands)
    lengths = np.sqrt(products.diagonal())
    mean = weights / (lengths + eps)
    if (length := _length(mean, products)) > eps:
        return combination(operands, (mean / length * (weights @ lengths)).tolist())
    if len(weights) > 2 and lengths.any():
        raise ZeroDivisionError("the weighted directions cancel out; change the weights")
    return combination(operands, weights.tolist())


def karcher(operands: Operands) -> Kernel:
    """Take the direction with the least squared angle to all, at the mean of the lengths."""
    products = inner_products(operands)
    lengths, tolerance = np.sqrt(products.diagonal()), operands.shared["tol"]
    if not lengths.any():
        return combination(operands, [1.0])
    # Every vector below is a row of factors of the models.
    units = np.eye(len(lengths))[lengths > 0] / lengths[lengths > 0, None]
    mean = units.mean(axis=0)
    mean = mean / length if (length := _length(mean, products)) >= tolerance else units[0]
    for _ in range(int(operands.shared["max_iter"])):
        cosines = np.clip(units @ products @ mean, -1, 1)
        stretch = 1 / np.sinc(np.arccos(cosines) / np.pi)
        tangent = stretch @ (units - np.outer(cosines, mean)) / len(units)
        if (angle := _length(tangent, products)) <= tolerance:
            break
        mean = math.cos(angle) * mean + math.sin(angle) / angle * tangent
        mean /= _length(mean, products)
    return combination(operands, (mean * lengths.mean()).tolist())


def _length(factors: Array, products: Array) -> float:
    return math.sqrt(max(factors @ products @ factors, 0))


def _arc(products: Array, t: float, straight: float) -> Array:
    """Return the factors of a and b at `t` along their arc, from a·a, a·b and b·b."""
    aa, ab, bb = products
    cosine = ab / np.maximum(np.sqrt(aa * bb), 1e-30)
    curved = np.abs(cosine) <= straight
    angle = np.arccos(np.where(curved, cosine, 0))
    return np.array([np.where(curved, np.sin(s * angle) / np.sin(angle), s) for s in (1 - t, t)])


def _column_products(operands: Operands) -> Array:
    """Return a·a, a·b and b·b along the first axis."""
    width = operands.step.output.row_size
    sums = np.zeros((3, width))
    for span in operands.spans:
        a, b = map(operands.device.get, operands.deltas(span, operands.base(span)))
        for total, product in zip(sums, (a * a, a * b, b * b), strict=True):
            np.add.at(total, np.arange(*span) % width, product.astype(np.float64))
    return sums
