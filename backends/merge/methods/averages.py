"""Weighted means: model soups (arXiv:2203.05482) and Model Stock (arXiv:2403.19522)."""

from __future__ import annotations

from itertools import combinations
from typing import Any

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
from gpudeck.backends.merge.step import Step
from gpudeck.backends.weights.tensors import Span


def passthrough(operands: Operands) -> Kernel:
    """Copy one model, times its `scale`."""
    return combination(operands, operands.each.get("scale", [1.0]))


def linear(operands: Operands) -> Kernel:
    """Take the weighted mean of the models, or without `normalize` their weighted sum."""
    weights = operands.each["weight"]
    total = sum(weights) if operands.shared["normalize"] else 1
    return combination(operands, [weight / total for weight in weights])


def check_weights(step: Step) -> None:
    """Raise ValueError if weights that are to be normalised add up to 0."""
    normalised = step.shared.get("normalize") or step.shared.get("normalize_weights")
    if normalised and abs(sum(step.each["weight"])) < 1e-12:
        raise ValueError("its weights add up to 0, so they cannot be normalised")


def model_stock(operands: Operands) -> Kernel:
    """Take the models' mean, pulled toward the base as far as their task vectors disagree."""
    count = len(operands.indices)
    pairs = list(combinations(operands.indices, 2))

    def share(xp: Any, products: Any) -> Values:
        cosines = (
            products(i, j) / xp.clip(xp.sqrt(products(i, i) * products(j, j)), 1e-6, None)
            for i, j in pairs
        )
        cosine = sum(xp.clip(cosine, -1, 1) for cosine in cosines) / len(pairs)
        spread = 1 + (count - 1) * cosine  # 0 where the task vectors cancel, leaving the base
        return cosine / xp.where(abs(spread) < 1e-6, np.inf, spread)

    if not operands.shared["filter_wise"]:
        whole = inner_products(operands)
        return combination(operands, [share(np, lambda i, j: whole[i, j])] * count)

    def kernel(span: Span) -> Values:
        base = operands.base(span)
        rows = [operands.rows(delta) for delta in operands.deltas(span, base)]
        factor = share(operands.xp, lambda i, j: (rows[i] * rows[j]).sum(axis=1, keepdims=True))
        return rebased(scaled(add_up(rows), factor).reshape(-1), base)

    return kernel
