"""Averages curves whose steps need not be the same."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def mean_curve(
    curves: Sequence[tuple[ArrayLike, ArrayLike]],
) -> tuple[list[float], list[float], list[float]]:
    """Return steps, means and sample deviations of two or more pairs of rising steps and values.

    Only steps that all the curves span are kept, so that the mean does not jump where one ends.
    """
    each = [(np.asarray(steps, float), np.asarray(values, float)) for steps, values in curves]
    first, last = max(steps[0] for steps, _ in each), min(steps[-1] for steps, _ in each)
    steps = np.unique(np.concatenate([steps for steps, _ in each]))
    steps = steps[(steps >= first) & (steps <= last)]
    with np.errstate(all="ignore"):  # a value that is not finite leaves a gap
        values = np.array([np.interp(steps, *curve) for curve in each])
        return steps.tolist(), values.mean(axis=0).tolist(), values.std(axis=0, ddof=1).tolist()
