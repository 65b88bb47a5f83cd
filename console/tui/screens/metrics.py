"""Plots one run, or several above the parameters that differ."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.console.tui.curve_reader import CurveReader
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.widgets.metrics.curves import Run
from gpudeck.widgets.metrics.differences import DifferencesPanel
from gpudeck.widgets.metrics.panel import MetricsPanel


class MetricsScreen(DeckScreen):
    """Plots the metrics of these jobs, and keeps them up to date."""

    def __init__(self, refs: Sequence[str]) -> None:
        super().__init__()
        self._count = len(refs)
        self._plot = MetricsPanel("Metrics" if len(refs) == 1 else "Compare")
        self._differences = DifferencesPanel("What differs")
        self.feed(partial(CurveReader(self.app.deck).read, refs), self._show, 2.0)

    def panels(self) -> ComposeResult:
        yield self._plot
        if self._count > 1:
            self._differences.styles.height = self._count + 3
            self._differences.styles.max_height = "40%"
            yield self._differences

    def hint(self, binding: Binding) -> str:
        plotting = self.focused is self._plot
        return "next metric" if binding.id == "move.down" and plotting else binding.description

    def _show(self, runs: list[Run]) -> None:
        self._plot.show(runs)
        self._differences.show([run.job for run in runs])
