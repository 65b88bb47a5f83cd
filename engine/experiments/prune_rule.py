"""Decides whether a run trails the rest of its sweep."""

from __future__ import annotations

import math
from collections.abc import Mapping

from gpudeck.common.options import Values, at_least, number, option
from gpudeck.engine.model.options import metric_choice

Curve = Mapping[int, float]  # by step; lower is better


def _share(value: object) -> float:
    if not 0 < (share := number(value)) < 1:
        raise ValueError(f"must be between 0 and 1, not {value}")
    return share


class PruneRule(Values):
    """Holds the options of `prune`, and judges a run by them."""

    metric: str | None = option(
        metric_choice,
        "What to compare, as METRIC:min or METRIC:max"
        " (default: `select`, else the metric of the run's `best`, else the training loss)",
    )
    warmup: float = option(
        at_least(0, number), "The steps before a run is judged; below 1, a share of its steps", 0.2
    )
    keep: float = option(
        _share, "A run goes on while it is within this best share of the runs", 0.5
    )
    peers: int = option(
        at_least(1), "How many other runs must have reached the step, or all in a smaller sweep", 2
    )
    reports: int = option(at_least(1), "How often a run must have reported the metric", 1)

    def ahead(self, run: Curve, total: int | None, others: Mapping[int, Curve]) -> list[int]:
        """List the runs that lead this one, best first, or none if it is to go on.

        Runs are compared by their best value so far, at the latest step that enough have reached.
        """
        if total and max(run, default=0) >= total:
            return []  # all of its work is done
        reached = sorted((max(curve, default=0) for curve in others.values()), reverse=True)
        peers = min(self.peers, len(others))  # a sweep of two has only the one
        if not peers:
            return []
        first = self.warmup if self.warmup >= 1 else self.warmup * (total or reached[0])
        steps = (
            step
            for step in sorted(run)[self.reports - 1 :]
            if step and first <= step <= reached[peers - 1]
        )
        for step in sorted(steps, reverse=True):
            there = {job: _best_by(curve, step) for job, curve in others.items() if step in curve}
            if len(there) >= peers:
                own = _best_by(run, step)
                leaders = sorted((job for job in there if there[job] < own), key=there.__getitem__)
                return leaders if len(leaders) >= self.keep * (len(there) + 1) else []
        return []


def _best_by(curve: Curve, step: int) -> float:
    if not math.isfinite(curve[step]):
        return math.inf  # it has diverged, however well it did before
    return min(value for at, value in curve.items() if 0 < at <= step and math.isfinite(value))
