"""Picks a run's best step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.engine.model.run import Best
from gpudeck.engine.readers.metrics.names import evaluation_loss, find_name, usual_mode
from gpudeck.engine.readers.metrics.series import Points, agree, combine
from gpudeck.engine.readers.metrics.source_metrics import SourceMetrics


class Select(NamedTuple):
    """The metric by which the best step is chosen, and whether its "min" or "max" wins."""

    metric: str
    mode: str


def parse_select(text: str) -> Select | None:
    """Parse a text such as `eval_wer:min`. With no mode, take the metric's usual one."""
    metric, _, mode = text.strip().rpartition(":")
    if mode.lower() in ("min", "max"):
        return Select(metric, mode.lower()) if metric else None
    return Select(text.strip(), usual_mode(text) or "min") if text.strip() else None


def best_of(sources: Sequence[SourceMetrics], select: Select | None) -> Best | None:
    """Return the best step by the selected metric, or else by the evaluation loss.

    A tie goes to the first.
    """
    names = dict.fromkeys(name for each in sources for name in (*each.candidates, *each.unplaced))
    losses = (evaluation_loss(each.candidates) for each in sources)  # the most trusted first
    own_loss = next(filter(None, losses), None) or evaluation_loss(names)
    name = find_name(select.metric, names) if select else own_loss
    if name is None:
        return None
    points = combine(each.candidates[name] for each in sources if name in each.candidates)
    stepless = [value for each in sources for value in each.unplaced.get(name, ())]
    return best_among(name, select.mode if select else "min", points, stepless)


def best_among(name: str, mode: str, points: Points, stepless: Sequence[float]) -> Best | None:
    """Return the best of a metric's points or, if it has none, of its values with no step."""
    pick = min if mode == "min" else max
    if steps := [step for step, value in points.items() if math.isfinite(value)]:
        step = pick(steps, key=points.__getitem__)
        return Best(name, points[step], step, mode=mode)
    values = [value for value in stepless if math.isfinite(value)]
    return Best(name, pick(values), mode=mode) if values else None


def better(earlier: Best | None, current: Best | None) -> Best | None:
    """Return the better of two attempts' best steps."""
    if earlier is None or current is None:
        return current or earlier
    if (earlier.metric, earlier.mode) != (current.metric, current.mode):
        return current
    if earlier.step == current.step and agree(earlier.value, current.value):
        return current._replace(checkpoint=current.checkpoint or earlier.checkpoint)
    if earlier.mode == "max":
        return current if current.value > earlier.value else earlier
    return current if current.value < earlier.value else earlier


def contradicts(source: SourceMetrics, earlier: Best) -> bool:
    """Return whether an attempt has run an earlier one's best step again, with another result."""
    points = source.candidates.get(earlier.metric or "", {})
    return earlier.step in points and not agree(points[earlier.step or 0], earlier.value)
