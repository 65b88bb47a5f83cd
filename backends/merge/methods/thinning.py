"""Ways to choose which values of a task vector are kept.

TIES is arXiv:2306.01708, DARE 2311.03099, Model Breadcrumbs 2312.06795 and DELLA 2406.11617.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from gpudeck.backends.merge.devices import Values
from gpudeck.backends.merge.methods.masks import Mask, random_bits
from gpudeck.backends.merge.methods.ranking import Cut, cuts
from gpudeck.backends.merge.operands import Operands
from gpudeck.backends.merge.step import Step
from gpudeck.backends.weights.tensors import Span

Thinning = Callable[[Operands, list[int]], Mask]  # for the models with these indices


def check(step: Step) -> None:
    """Raise ValueError for a density, gamma or epsilon that is out of range."""
    for index, density in enumerate(step.each["density"]):
        if density < 0:
            raise ValueError(f"density is a share from 0 to 1, not {density:g}")
        if not 0 <= (gamma := step.each["gamma"][index] if "gamma" in step.each else 0) <= 1:
            raise ValueError(f"gamma is a share from 0 to 1, not {gamma:g}")
        spread = abs(step.each["epsilon"][index]) if "epsilon" in step.each else 0
        if 0 < density < 1 and not spread < density < 1 - spread:
            raise ValueError(
                f"density ± epsilon is {density:g} ± {spread:g}, and must stay between 0 and 1"
            )


def largest(operands: Operands, indices: list[int]) -> Mask:
    """Keep the share `density` of the values that are largest in magnitude."""
    densities = operands.each["density"]
    counts = {
        i: [max(1, int(densities[i] * operands.size)) if densities[i] else 0] for i in indices
    }
    found = _magnitude_cuts(operands, counts)
    return lambda index, span, delta: found[index][0].above(operands, span, abs(delta))


def without_outliers(operands: Operands, indices: list[int]) -> Mask:
    """Drop the largest `gamma`, and then as many of the smallest as `density` asks."""
    counts = {}
    for index in indices:
        kept = int(operands.each["density"][index] * operands.size)
        outliers = min(int(operands.each["gamma"][index] * operands.size), operands.size - kept)
        counts[index] = [outliers, outliers + kept]
    found = _magnitude_cuts(operands, counts)

    def mask(index: int, span: Span, delta: Values) -> Values:
        magnitudes = abs(delta)
        too_large, large = (cut.above(operands, span, magnitudes) for cut in found[index])
        return large ^ too_large

    return mask


def at_random(operands: Operands, indices: list[int]) -> Mask:
    """Keep each value with the chance `density`."""
    densities = operands.each["density"]

    def mask(index: int, span: Span, delta: Values) -> Values:
        return random_bits(operands.random(index, span), len(delta), densities[index])

    return mask


def by_rank(operands: Operands, indices: list[int]) -> Mask:
    """Keep values at random, with a chance that rises from a row's smallest to its largest."""
    xp, put = operands.xp, operands.device.put

    def mask(index: int, span: Span, delta: Values) -> Values:
        density = operands.each["density"][index]
        spread = operands.each["epsilon"][index] if density else 0
        order = xp.argsort(operands.rows(abs(delta)), -1)
        width = order.shape[1]
        order += put(np.arange(0, len(delta), width)[:, None])
        chances = np.linspace(density - spread, density + spread, width, dtype=np.float32)
        kept = xp.empty_like(delta, dtype=bool)
        kept[order] = put(operands.random(index, span).random(order.shape, np.float32) < chances)
        return kept

    return mask


def _magnitude_cuts(operands: Operands, counts: dict[int, list[int]]) -> dict[int, list[Cut]]:
    def deltas(span: Span) -> Iterator[Values]:
        base = operands.base(span)
        return (operands.delta(index, span, base) for index in counts)

    return dict(zip(counts, cuts(operands, deltas, list(counts.values())), strict=True))
