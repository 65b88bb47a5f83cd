"""Keeps metric values by step, and combines those of several sources."""

from __future__ import annotations

import math
from collections.abc import Iterable

Points = dict[int, float]  # in rising order of step

# Most trusted first: what the job says itself, what its framework records, what it prints.
# The last two may count other things than steps: calls of `wandb.log`, and a table's epochs.
SOURCES = ("events", "state", "jsonl", "tensorboard", "csv", "log", "wandb", "epochs")


def add_point(points: Points, step: int, value: float) -> None:
    """Add a point, and drop those at later steps, which a resumed run has gone back on."""
    while points and next(reversed(points)) > step:
        points.popitem()
    points[step] = value


def combine(sources: Iterable[Points]) -> Points:
    """Join one metric's points from its sources, given most trusted first.

    A trusted file lags behind the log, so a lesser source may add the newest points. It does so
    only if it agrees on the last shared one: Lightning's bar counts batches where its logger counts
    optimiser steps, and the two must not share an axis.
    """
    combined: Points = {}
    for points in sources:
        if not combined:
            combined = dict(points)
            continue
        last = next(reversed(combined))
        if last in points and agree(points[last], combined[last]):
            combined.update((step, value) for step, value in points.items() if step > last)
    return combined


def agree(printed: float, exact: float) -> bool:
    """Return whether two values are the same but for the rounding in a log."""
    if math.isnan(printed):
        return math.isnan(exact)
    return math.isclose(printed, exact, rel_tol=1e-3, abs_tol=5e-5)
