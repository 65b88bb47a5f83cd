"""Warns of a training loss that has jumped, and stays high."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator

from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.median import median
from gpudeck.engine.supervisor.watches.watch import Moment

_FEWEST, _MOST = 10, 100  # readings that set the usual level
_IN_A_ROW = 3  # fewer are hard batches
_IN_AN_EPOCH = 10  # whose bar may show a running mean, in which one hard batch lingers
_NOISE = 5  # times as far above the median as the usual highs are
_RISE = 0.5  # of the usual level
_SETBACK = 0.1  # of the level that the run began at, since a loss near 0 doubles for nothing


class LossSpikeWatch:
    """Compares each new loss with the level and the noise of those before it."""

    def __init__(self) -> None:
        self._usual: deque[float] = deque(maxlen=_MOST)
        self._first = 0.0
        self._last: float | None = None
        self._place = (0, 0)
        self._high: deque[float] = deque(maxlen=_IN_AN_EPOCH)  # the latest readings, while high
        self._began: int | None = None  # the step of the first of those

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        progress, loss = moment.summary.progress, moment.summary.metrics.get("loss")
        if loss is None or not math.isfinite(loss) or not (progress and moment.steps.counting):
            return  # a loss that is no number is reported as divergence
        place = progress.epochs_done or 0, progress.step or 0
        if place < self._place:  # the script has gone on to another model
            self._usual.clear()
            self._high.clear()
        needed = _IN_AN_EPOCH if progress.per_epoch else _IN_A_ROW
        if loss != self._last:  # a bar moves many times for each printed loss
            self._take(loss, progress.step, needed)
        self._last, self._place = loss, place
        if len(self._high) >= needed:
            usual = median(list(self._usual)[-_FEWEST:])
            yield JobWarning(
                "loss_spike",
                f"The loss rose from about {usual:.3g} to {loss:.3g} since step "
                f"{self._began:,}. If it does not come back, resume from an earlier checkpoint "
                "with a lower learning rate or gradient clipping, and look at the data there.",
            )

    def _take(self, loss: float, step: int | None, needed: int) -> None:
        if not self._usual:
            self._first = loss
        if self._is_high(loss):
            self._began = self._began if self._high else step
            self._high.append(loss)
            return
        if len(self._high) < needed:  # such batches are usual for this run
            self._usual.extend(self._high)
        self._high.clear()
        self._usual.append(loss)

    def _is_high(self, loss: float) -> bool:
        usual = self._usual
        # A loss that starts at 0 or goes below it, as in reinforcement learning, need not fall.
        if len(usual) < _FEWEST or min(usual) <= 0 or self._first <= 0:
            return False
        lately = sorted(list(usual)[-max(_FEWEST, len(usual) // 2) :])  # without its first fall
        level = median(lately)
        noise = lately[len(lately) * 9 // 10] - level
        return loss > level + max(_NOISE * noise, _RISE * level, _SETBACK * self._first)
