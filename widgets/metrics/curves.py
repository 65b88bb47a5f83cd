"""Turns a run's metric history into curves that are small enough to draw at once."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.strict_json import read_number
from gpudeck.engine.model.job import Job

Point = tuple[float, float]

_MOST_POINTS = 1000
_SPLIT = re.compile(r"^(train|eval|val|valid|validation|test)[_/]")
_BOOKKEEPING = re.compile("epoch|runtime|per_second|flos|num_tokens")


class Curve(NamedTuple):
    """Holds the points of one metric of one run."""

    points: list[Point]  # finite; of a long run, the lowest and highest of each stretch
    means: list[Point]  # the mean of each stretch, which is what smoothing starts from
    last: float  # which may be NaN
    edges: Sequence[list[Point]] = ()  # of a mean over seeds: one deviation below it, and above


class Run(NamedTuple):
    """Holds a job and its curves, by the name of the metric."""

    job: Job
    curves: Mapping[str, Curve]


def curves_of(history: Iterable[Mapping[str, Any]]) -> dict[str, Curve]:
    """Make a curve of each metric in a history."""
    series: dict[str, list[Point]] = {}
    for place, record in enumerate(history):
        step = place if record.get("step") is None else record["step"]
        for name, value in record.items():
            if name != "step" and (amount := read_number(value)) is not None:
                series.setdefault(name, []).append((step, amount))
    return {name: _thinned(points) for name, points in series.items()}


def _thinned(every: list[Point]) -> Curve:
    finite = [point for point in every if math.isfinite(point[1])]
    if len(finite) <= _MOST_POINTS:
        return Curve(finite, finite, every[-1][1])
    points, means = [], []
    size = math.ceil(2 * len(finite) / _MOST_POINTS)
    for start in range(0, len(finite), size):
        stretch = finite[start : start + size]
        by_value = sorted(stretch, key=lambda point: point[1])
        points += sorted({by_value[0], by_value[-1]})
        means.append((stretch[-1][0], sum(y / len(stretch) for _, y in stretch)))
    return Curve(points, means, every[-1][1])


def mean_curves(runs: Sequence[Mapping[str, Curve]]) -> dict[str, Curve]:
    """Average each metric over the runs that have it."""
    from gpudeck.common.mean_curve import mean_curve

    averaged = {}
    for name in dict.fromkeys(name for curves in runs for name in curves):
        each = [curves[name] for curves in runs if name in curves and curves[name].means]
        if len(each) == 1:
            averaged[name] = each[0]
        elif each:
            steps, means, stds = mean_curve([_as_columns(curve.means) for curve in each])
            rows = [row for row in zip(steps, means, stds, strict=True) if math.isfinite(sum(row))]
            points = [(step, mean) for step, mean, _ in rows]
            edges = [[(step, mean + side * std) for step, mean, std in rows] for side in (-1, 1)]
            averaged[name] = Curve(points, points, sum(c.last for c in each) / len(each), edges)
    return averaged


def _as_columns(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    return [step for step, _ in points], [value for _, value in points]


def smoothed(points: Sequence[Point], weight: float) -> list[Point]:
    """Return an exponential moving average, corrected so that it does not start from zero."""
    result, total, share = [], 0.0, 0.0
    for x, y in points:
        total, share = weight * total + (1 - weight) * y, weight * share + (1 - weight)
        result.append((x, total / share))
    return result


def metric_groups(runs: Sequence[Run]) -> list[tuple[str, ...]]:
    """Group the metrics that are plotted together, with the most useful first.

    One run's `loss` goes with its `eval_loss`. Several runs are compared on one metric at a time.
    """
    chosen = {run.job.best.metric for run in runs if run.job.best}
    together: dict[str, list[str]] = {}
    for name in sorted({name for run in runs for name in run.curves}, key=lambda n: (len(n), n)):
        together.setdefault(_SPLIT.sub("", name) if len(runs) == 1 else name, []).append(name)
    order = sorted(
        together,
        key=lambda stem: (
            stem != "loss",
            chosen.isdisjoint(together[stem]),
            bool(_BOOKKEEPING.search(stem)),
            stem,
        ),
    )
    return [tuple(together[stem]) for stem in order]
