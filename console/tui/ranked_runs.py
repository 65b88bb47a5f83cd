"""Ranks the runs of a comparison. It may block, and so runs on a feed's thread."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from gpudeck.console.tui.monitor import Monitor
from gpudeck.engine.model.figures import Ranking, Values
from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.metrics.curves import Run

if TYPE_CHECKING:
    from gpudeck.engine.deck import FigureReader


class Comparison(NamedTuple):
    """Holds runs, the best first, with the scores that evaluations gave them."""

    runs: Sequence[Run]
    ranking: Ranking
    scores: Mapping[str, Values]


class RankedRuns:
    """Keeps some runs in the order in which a report would list them."""

    def __init__(self, monitor: Monitor, refs: Sequence[str]) -> None:
        self._monitor, self._refs = monitor, refs
        self._all: Sequence[JobRow] = ()
        self._rows: list[JobRow] = []

    @cached_property
    def _reader(self) -> FigureReader:
        return self._monitor.figures()

    def best(self, most: int) -> tuple[Sequence[str], Ranking, dict[str, Values]]:
        """Return the refs of the best runs, their ranking, and their scores."""
        if len(self._refs) < 2 or not (queue := self._monitor.queue):
            return self._refs[:most], Ranking(), {}
        if queue.rows is not self._all:
            wanted = set(self._refs)
            self._all, self._rows = queue.rows, [row for row in queue.rows if row.ref in wanted]
        ranking = self._reader.rankings({None: self._rows})[None]
        refs = sorted(self._refs, key=lambda ref: ranking.places.get(ref, len(self._refs)))[:most]
        values = self._reader.values([row for row in self._rows if row.ref in refs], scores=True)
        scores: dict[str, Values] = {
            ref: {figure: value for figure, value in own.items() if figure.kind == "score"}
            for ref, own in values.items()
        }
        return refs, ranking, scores
