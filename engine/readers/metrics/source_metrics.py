"""Keeps the metrics that one source has reported, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpudeck.engine.readers.metrics.names import is_held_out, is_training_loss, words
from gpudeck.engine.readers.metrics.series import Points, add_point

Sink = Callable[[str, int, Mapping[str, float]], None]  # source, step, metrics

MOST_NAMES = 1000
_MOST_POINTS = 20_000
NO_STEP = -1  # stands for the step of a value that came without one


class Line(NamedTuple):
    """A piece of evidence, and its place in the log if that is where it came from."""

    text: str
    offset: int | None = None
    slots: Mapping[str, int] = {}  # which of its numbers each figure is, where that is known


class SourceMetrics:
    """Keeps each metric's latest value, and the points among which the best may be."""

    def __init__(self, source: str, sink: Sink) -> None:
        self.source = source
        self.latest: dict[str, tuple[int, float]] = {}  # step and value
        self.lines: dict[str, Line] = {}  # where the log gave each latest value
        self.candidates: dict[str, Points] = {}
        self.unplaced: dict[str, tuple[float, float]] = {}  # the range of values with no step
        self.divergence: Line | None = None
        self._sink = sink
        self._loss_name: str | None = None
        self._selected: tuple[str, ...] = ()
        self._points = 0

    def watch(self, name: str) -> None:
        """Keep the points of this metric too, as `best` goes by it."""
        self._selected = ("loss",) if is_training_loss(name) else words(name)

    def keeps_points(self, name: str) -> bool:
        """Return whether every value of a metric matters, and not only its latest."""
        return is_held_out(name) or words(name) == self._selected

    def add(
        self,
        step: int | None,
        reported: Mapping[str, float],
        line: Line | None = None,
        *,
        keep: bool = True,
    ) -> None:
        """Take one report. Without `keep`, it stays out of the history."""
        metrics = self._with_loss(reported)
        if len(self.latest) + len(metrics) > MOST_NAMES:
            new = [
                name
                for name in metrics
                if name not in self.latest and not self._is_always_kept(name)
            ]
            for name in new[max(0, MOST_NAMES - len(self.latest)) :]:
                del metrics[name]
        if not metrics:
            return
        for name, value in metrics.items():
            self.latest[name] = NO_STEP if step is None else step, value
            if step is None or self.keeps_points(name):
                self._keep(name, step, value)
        if line:
            self.lines.update(dict.fromkeys(metrics, line))
        self._check_divergence(step, metrics, line)
        if keep and step is not None:
            self._sink(self.source, step, metrics)

    def copy(self, step: int, reported: Mapping[str, float]) -> None:
        """Give the history a row whose names are known, and keep nothing of it here."""
        self._sink(self.source, step, reported if "loss" in reported else self._with_loss(reported))

    def _is_always_kept(self, name: str) -> bool:
        return name in ("loss", "eval_loss") or words(name) == self._selected

    def _with_loss(self, reported: Mapping[str, float]) -> dict[str, float]:
        """Rename the training loss to `loss`, whatever the run calls it."""
        # The `train_loss` in the Trainer's closing summary is the mean over the whole run.
        if "loss" in reported or "train_runtime" in reported:
            self._loss_name = "loss"
        elif self._loss_name is None:
            self._loss_name = next(filter(is_training_loss, reported), None)
        if self._loss_name == "loss":
            return dict(reported)
        return {"loss" if name == self._loss_name else name: v for name, v in reported.items()}

    def _keep(self, name: str, step: int | None, value: float) -> None:
        if step is None:
            if math.isfinite(value):
                low, high = self.unplaced.get(name, (value, value))
                self.unplaced[name] = min(low, value), max(high, value)
            return
        add_point(self.candidates.setdefault(name, {}), step, value)
        self._points += 1
        if self._points > _MOST_POINTS:
            self.candidates = {name: _extremes(each) for name, each in self.candidates.items()}
            self._points = 0

    def _check_divergence(
        self, step: int | None, metrics: Mapping[str, float], line: Line | None
    ) -> None:
        """Set or clear `divergence` by the latest loss.

        A gradient cannot show it alone, as one that overflows is routine in mixed precision.
        """
        if "loss" not in self.latest or ("loss" not in metrics and "eval_loss" not in metrics):
            return
        loss = self.latest["loss"][1]
        # The Trainer leaves non-finite losses out of its average, and so logs 0.
        signs = [n for n in ("grad_norm", "eval_loss") if math.isnan(self.latest.get(n, (0, 0))[1])]
        if math.isfinite(loss) and not (loss == 0 and signs):
            self.divergence = None
        elif self.divergence is None:
            text = f"loss is {loss:g}" + (f" and {signs[0]} is nan" if signs else "")
            self.divergence = line or Line(text if step is None else f"{text} at step {step}")


def _extremes(points: Points) -> Points:
    """Return the last point and the few lowest and highest, so that a best outlasts a rewind."""
    ranked = sorted(
        (step for step in points if math.isfinite(points[step])), key=points.__getitem__
    )
    kept = {*ranked[:4], *ranked[-4:], next(reversed(points))}
    return {step: value for step, value in points.items() if step in kept}
