"""Reads jobs' metrics for the plots. It may block, and so runs on a feed's thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpudeck.engine.model.report import Column
from gpudeck.engine.model.seed_report import SeedRow
from gpudeck.widgets.metrics.curves import Curve, Run, curves_of, mean_curves
from gpudeck.widgets.metrics.panel import MOST_RUNS

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck


class CurveReader:
    """Reads jobs' curves, and rebuilds one only when its history has changed."""

    def __init__(self, deck: Deck) -> None:
        self._deck = deck
        self._curves: dict[str, tuple[str, dict[str, Curve]]] = {}

    def read(self, refs: Sequence[str]) -> list[Run]:
        known, self._curves = self._curves, {}
        for ref in refs:
            history = self._deck.metrics(ref)
            version = f"{len(history)} {history[-1:]}"
            unchanged = ref in known and known[ref][0] == version
            self._curves[ref] = known[ref] if unchanged else (version, curves_of(history))
        return [Run(self._deck.job(ref), self._curves[ref][1]) for ref in refs]


class Averages(NamedTuple):
    """Holds the best settings, and for each a run whose curves are the means of its seeds."""

    over: str
    rows: Sequence[SeedRow]
    columns: Sequence[Column]
    runs: Sequence[Run]
    settings: int  # how many there are in all


class AverageReader:
    """Averages jobs over their seeds. Only finished runs count, so each is read once."""

    def __init__(self, deck: Deck) -> None:
        self._deck = deck
        self._curves: dict[object, dict[str, Curve]] = {}

    def read(self, refs: Sequence[str], over: str) -> Averages:
        report = self._deck.report(refs, over=over)
        known, self._curves, runs = self._curves, {}, []
        for row in (rows := report[:MOST_RUNS]):
            if (key := (*row.jobs, row.time)) not in known:
                known[key] = mean_curves([curves_of(self._deck.metrics(ref)) for ref in row.jobs])
            self._curves[key] = known[key]
            job = self._deck.job(row.jobs[0] if row.jobs else row.left_out[0].job)
            best = job.best and job.best._replace(step=None)  # one seed's star would mislead
            runs.append(Run(job._replace(name=row.name, best=best), known[key]))
        return Averages(over, rows, report.columns(brief=True), runs, len(report))
