"""Decides whether a file such as `best.pth`, whose name gives no step, holds the best step.

A run saves that file when the score that it goes by improves, and we are not told which score that
is. So it holds the step at which one of the held-out scores peaked, and the time of the save may
rule some of those steps out. It is tied to the best step only if no other step remains.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpudeck.engine.model.run import Best
from gpudeck.engine.readers.files.checkpoints import Checkpoint
from gpudeck.engine.readers.metrics.names import is_score, usual_mode, words
from gpudeck.engine.readers.metrics.source_metrics import SourceMetrics

_SLACK = 0.05  # seconds
_MOST_SIGHTINGS = 2000
_NOT_WEIGHTS = frozenset(("optimizer", "optim", "opt", "scheduler", "train", "worst", "second"))
_SAME = {"accuracy": "acc", "top1": "acc", "acc1": "acc", "miou": "iou", "perplexity": "ppl"}


class _Sighting(NamedTuple):
    """Says that a source reached a step between two times."""

    step: int
    after: float
    by: float


class BestWeights:
    """Notes when each source reached its steps, and finds the weights of the best one."""

    def __init__(self) -> None:
        self._sightings: dict[str, list[_Sighting]] = {}
        self._looked = -math.inf

    def note(self, sources: Iterable[SourceMetrics], start: float, end: float) -> None:
        """Note how far the sources have come, after reading them to the end between two times.

        A file may be written late, but what arrives in it is the newest that its run has.
        """
        for source in (each for each in sources if each.latest):
            step = max(step for step, _ in source.latest.values())
            seen = self._sightings.setdefault(source.source, [])
            if seen and step < seen[-1].step:
                seen.clear()
            if not seen or step > seen[-1].step:
                seen.append(_Sighting(step, self._looked, end))
            if len(seen) > _MOST_SIGHTINGS:
                del seen[: _MOST_SIGHTINGS // 2 : 2]
        self._looked = start

    def holding(
        self, best: Best, sources: Sequence[SourceMetrics], own: Iterable[Checkpoint]
    ) -> str | None:
        """Return the path of the best step's weights, among a run's files that are named best."""
        scored = (
            each for each in sources if best.step in each.candidates.get(best.metric or "", ())
        )
        if best.step is None or (source := next(scored, None)) is None:
            return None
        newest: dict[str, Checkpoint] = {}  # `best_epoch_3.pt` outdates `best_epoch_1.pt`
        for each in sorted(own, key=lambda each: each.modified):
            newest[re.sub(r"\d[\d.]*", "", each.path)] = each
        for each in sorted(newest.values(), key=lambda each: len(each.path)):
            name = words(os.path.basename(each.path))
            if each.step in (None, best.step) and _NOT_WEIGHTS.isdisjoint(name):
                steps = _peaks(source, best, _score_words(name))
                if {s for s in steps if self._may_be_saved(source, s, each.modified)} == {
                    best.step
                }:
                    return each.path
        return None

    def _may_be_saved(self, source: SourceMetrics, step: int, saved: float) -> bool:
        """Say whether the run may have been at this step at that time."""
        seen = self._sightings.get(source.source, ())
        reached = max((each.after for each in seen if each.step < step), default=-math.inf)
        left = min((each.by for each in seen if each.step > step), default=math.inf)
        return reached - _SLACK <= saved <= left + _SLACK


def _peaks(source: SourceMetrics, best: Best, named: set[str]) -> set[int]:
    """Return the steps at which the scores peak: those that a file is named after, or else all."""
    steps: set[int] = set()
    for name, points in source.candidates.items():
        values = [value for value in points.values() if math.isfinite(value)]
        if named and named.isdisjoint(_score_words(words(name))):
            continue
        if name == best.metric and best.step is not None:
            steps.add(best.step)
        elif is_score(name) and len(set(values)) > 1:
            peak = min(values) if usual_mode(name) == "min" else max(values)
            steps.update(step for step, value in points.items() if value == peak)
    return steps


def _score_words(name: Iterable[str]) -> set[str]:
    return {_SAME.get(word, word) for word in name if usual_mode(word)}
