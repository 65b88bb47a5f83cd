"""Makes the curves of a sweep's runs fit to compare, whatever their batch sizes and seeds."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.engine.experiments.prune_rule import Curve

_SEED = re.compile(r"(.*[_.-])?seed", re.IGNORECASE)
_BATCH = re.compile(r"b|bs|bsz|(?!.*eval).*(batch([_-]?size)?|accum\w*)", re.IGNORECASE)
_SLACK = 1.01  # an epoch's steps are rounded up, so equal shares seldom fall on a whole step


class Run(NamedTuple):
    """Holds what pruning knows of one run."""

    id: int
    setting: str  # the same for runs that differ in their seeds alone
    curve: Curve
    total: int | None  # of its steps
    batch: float  # in proportion to the examples in a step


def seed_of(over: str | None, params: Mapping[str, Any]) -> str | None:
    """Return the seed parameter that a sweep declares, or else the one that is called so."""
    return over or next(filter(_SEED.fullmatch, params), None)


def batch_of(params: Mapping[str, Any]) -> float:
    sizes = (value for name, value in params.items() if _BATCH.fullmatch(name))
    return math.prod(size for size in sizes if type(size) is int and size > 0)


def by_setting(judged: Run, runs: Sequence[Run]) -> tuple[Curve, dict[int, Curve]]:
    """Return a curve for this run's setting, and one for each other setting by its first id.

    Ours counts with its best seed and the others with their worst, so luck alone stops none.
    """
    settings = defaultdict(list)
    for run in runs:
        settings[run.setting].append(run)
    own = _merged([run.curve for run in settings.pop(judged.setting)], min)
    return own, {
        seeds[0].id: _merged([_at_equal_work(run, judged, own) for run in seeds], max)
        for seeds in settings.values()
    }


def _at_equal_work(other: Run, judged: Run, steps: Iterable[int]) -> Curve:
    """Return, for these steps of the judged run, how the other stood when it had done no more.

    That is no more steps, and no larger share of its steps or, where those are unknown, no more
    examples.
    """
    known = other.total and judged.total
    pace = (other.total or 0) / (judged.total or 1) if known else judged.batch / other.batch
    if pace == 1 or not other.curve:
        return other.curve
    pace, curve = min(pace, 1), _best_so_far(other.curve)
    own, aligned = list(curve), {}
    for step in (*steps, int(max(own, default=0) / pace)):
        if (index := bisect_right(own, step * pace * _SLACK)) and step * pace <= own[-1] * _SLACK:
            aligned[step] = curve[own[index - 1]]
    return aligned


def _merged(curves: Sequence[Curve], pick: Callable[[float, float], float]) -> Curve:
    if len(curves) == 1:
        return curves[0]
    merged: dict[int, float] = {}
    for curve in curves:
        for step, value in _best_so_far(curve).items():
            merged[step] = pick(merged.get(step, value), value)
    return merged


def _best_so_far(curve: Curve) -> dict[int, float]:
    best, found = math.inf, {}
    for step in filter(None, sorted(curve)):
        best = min(best, curve[step]) if math.isfinite(curve[step]) else best
        found[step] = best if math.isfinite(curve[step]) else math.inf
    return found
