"""Task arithmetic (arXiv:2212.04089), and the methods that first thin each task vector."""

from __future__ import annotations

import numpy as np

from gpudeck.backends.merge.devices import Values
from gpudeck.backends.merge.methods.algebra import add_up, finite, rebased, scaled
from gpudeck.backends.merge.methods.masks import Mask, as_factors, cached_mask
from gpudeck.backends.merge.methods.thinning import Thinning
from gpudeck.backends.merge.operands import Kernel, Operands
from gpudeck.backends.weights.tensors import Span

_NEGLIGIBLE = 1e-7  # an L1 norm below this is not rescaled


def add_task_vectors(operands: Operands, *, thin: Thinning | None, elect: bool) -> Kernel:
    """Add the weighted task vectors to the base; with `elect`, only terms of the majority sign."""
    weights, normalize = operands.each["weight"], operands.shared["normalize"]
    thinned = [i for i, density in enumerate(operands.each.get("density", ())) if density < 1]
    mask = thin(operands, thinned) if thin and thinned else None
    factors = weights
    if mask and operands.shared["rescale"]:
        mask = cached_mask(operands, mask)
        factors = _rescaled(operands, thinned, mask)
    total = float(np.array(weights, operands.dtype).sum())

    def term(index: int, span: Span, base: Values) -> Values:
        delta = operands.delta(index, span, base)
        if mask and index in thinned:
            return scaled(
                delta, as_factors(operands, mask(index, span, delta), delta, factors[index])
            )
        return scaled(delta, factors[index])

    def kernel(span: Span) -> Values:
        base = operands.base(span)
        terms = (term(index, span, base) for index in operands.indices)
        if elect:
            merged = _sum_agreeing(operands, list(terms), weights if normalize else None)
        else:
            merged = add_up(terms)
            if normalize and abs(total) >= 1e-8:
                merged /= total
        return rebased(scaled(merged, operands.shared["lambda"]), base)

    return kernel


def _sum_agreeing(operands: Operands, terms: list[Values], weights: list[float] | None) -> Values:
    """Return the sum of the terms that have their total's sign; with weights, divided by theirs."""
    xp = operands.xp
    integer = xp.int64 if operands.dtype.itemsize == 8 else xp.int32
    # With the total's sign flipped away, the terms that agree with it are the positive ones.
    signs = sum(terms[2:], start=terms[0] + (terms[1] if terms[1:] else 0)).view(integer)
    signs &= -(1 << (8 * operands.dtype.itemsize - 1))

    def flip(values: Values) -> Values:
        bits = values.view(integer)
        bits ^= signs
        return values

    for term in terms:
        operands.device.zero_negatives(flip(term))
    if weights is None:
        return flip(add_up(terms))
    shares = (xp.asarray(term > 0, dtype=term.dtype) for term in terms)
    divisor = add_up(map(scaled, shares, weights))
    divisor += divisor == 0  # 1 in place of 0, in the same memory
    merged = flip(add_up(terms))
    merged /= divisor
    return merged


def _rescaled(operands: Operands, indices: list[int], mask: Mask) -> list[float]:
    """Return the weights, raised so that each thinned task vector has its whole L1 norm again."""

    def norms(span: Span) -> list[Values]:
        base, found = operands.base(span), []
        for index in indices:
            delta = operands.delta(index, span, base)
            kept = as_factors(operands, mask(index, span, delta), delta)
            operands.xp.abs(delta, out=delta)
            found += [operands.xp.einsum("i->", delta), delta @ kept]
        return found

    weights = list(operands.each["weight"])
    sums = finite(operands.total(norms)).reshape(-1, 2).tolist()
    for index, (before, after) in zip(indices, sums, strict=True):
        weights[index] *= before / after if min(before, after) >= _NEGLIGIBLE else 1
    return weights
