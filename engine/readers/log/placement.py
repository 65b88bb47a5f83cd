"""Puts each report of a log at the step that it belongs to."""

from __future__ import annotations

from collections.abc import Mapping

from gpudeck.engine.readers.log.bars import Bar
from gpudeck.engine.readers.log.counters import Counters
from gpudeck.engine.readers.log.dicts import is_from_trainer
from gpudeck.engine.readers.log.passes import Passes
from gpudeck.engine.readers.log.redraws import Printed, Redraws
from gpudeck.engine.readers.metrics.names import is_held_out, is_score, is_training_loss
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.metrics.source_metrics import Line, SourceMetrics

_FULL_BAR_ROWS = 2000  # past each multiple of this, a bar's metrics are kept one step less often


class Placement:
    """Adds a log's metrics to its history, on one axis of steps or else of epochs."""

    def __init__(self, metrics: SourceMetrics, counters: Counters, redraws: Redraws) -> None:
        self.metrics, self.passes = metrics, Passes()
        self.copied = False  # the history already has the rows of the frame in hand
        self._counters, self._bars, self._redraws = counters, counters.bars, redraws
        # Some row had a step, so epochs cannot be the axis. The lines' steps may yet be dropped.
        self._by_step = False
        self._bar_rows = self._last_bar_row = 0

    @property
    def has_a_step(self) -> bool:
        """Whether a line that names no step can be given one."""
        counters = self._counters
        return counters.current_step() is not None or counters.leading() is counters.epochs

    def add_all(self, step: int | None, reports: list[Printed]) -> None:
        """Record reports at a step."""
        counters = self._counters
        for metrics, line in reports:
            self._by_step |= step is not None and counters.leading() is not counters.lines
            self._add(step, metrics, line)

    def add_stepless(self, metrics: Mapping[str, float], line: Line, now: float) -> bool:
        """Record metrics whose line has no step, and return True if they end an epoch."""
        counters = self._counters
        by_step = self._by_step or self._bars.by_trainer or counters.lines.step is not None
        if not by_step and counters.epochs.epoch is not None:
            ending = Reading(metrics, epoch=counters.epochs.epoch)
            moved = any(map(is_score, metrics)) and counters.count_epoch(ending, now, ended=True)
            self._add(int(counters.epochs.epoch), metrics, line)
            return moved
        if counters.patterns.step is None and self._redraws.hold((metrics, line)):
            return False
        step = self._redraws.claim() if is_from_trainer(metrics) else None
        if is_training(metrics):
            self._bars.saw_loss(now, redrawn=step is not None)
        # After training, the model that is evaluated may be an earlier step's.
        if step is None and not (self._bars.closed and metrics.keys() & self.metrics.candidates):
            step = counters.current_step()
        self.add_all(step, [(metrics, line)])
        return False

    def add_postfix(self, step: int, shown: dict[str, float], line: Line, bar: Bar) -> None:
        """Record the metrics that a bar shows."""
        # A bar goes on showing an evaluation's results for the whole of the next epoch.
        latest = self.metrics.latest
        fresh = {n for n in shown if is_held_out(n) and latest.get(n, (0, None))[1] != shown[n]}
        metrics = {n: v for n, v in shown.items() if n in fresh or (bar.n and not is_held_out(n))}
        due = not self.copied and self._claim_row(step, always=bool(fresh) or bar.n == bar.total)
        self._add(step, metrics, line, keep=due)

    def copy_line(self, step: int, metrics: Mapping[str, float]) -> bool:
        """Give only the history a line's row, or return False if the step needs judging."""
        if (place := self.passes.place_ahead(step)) is not None and metrics:
            self.metrics.copy(place, metrics)
        return place is not None

    def copy_bar(
        self, count: int, base: int, printed: Mapping[str, float] | None, shown: Mapping[str, float]
    ) -> bool:
        """Do the same for a redraw, with what was printed through the bar and what it shows."""
        place = self.passes.place_ahead(base + count)
        if place is None or count == self._bars.position.total:
            return False
        if printed:
            self.metrics.copy(place, printed)
        if shown and self._claim_row(base + count, always=False):
            self.metrics.copy(place, shown)
        return True

    def _claim_row(self, step: int, *, always: bool) -> bool:
        """Return whether a bar's metrics at this step join the history, and count them if so."""
        if not always and 0 < step - self._last_bar_row <= self._bar_rows // _FULL_BAR_ROWS:
            return False
        self._bar_rows += step != self._last_bar_row
        self._last_bar_row, self._by_step = step, True
        return True

    def _add(
        self, step: int | None, metrics: Mapping[str, float], line: Line, *, keep: bool = True
    ) -> None:
        if step is not None:
            step = self.passes.place(step, self._counters.leading())
        self.metrics.add(step, metrics, line, keep=keep and not self.copied)


def is_training(metrics: Mapping[str, float]) -> bool:
    """Return whether metrics are those of a step of training."""
    if "train_runtime" in metrics or any(map(is_held_out, metrics)):
        return False
    return any(map(is_training_loss, metrics))
