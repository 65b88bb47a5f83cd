"""Answers `Deck`'s questions about results: it checks the arguments, and gathers the runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.common.options import text
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values
from gpudeck.engine.lookup.job_ref import Refs
from gpudeck.engine.lookup.listing import Listing, States
from gpudeck.engine.model.having import Having
from gpudeck.engine.model.options import label
from gpudeck.engine.model.seed_report import Series
from gpudeck.engine.readers.metrics.best import parse_select
from gpudeck.engine.reports.comparison import Report
from gpudeck.engine.reports.gathering import report
from gpudeck.engine.reports.run_facts import SeenRuns
from gpudeck.engine.reports.seeds import SeedReport, over_seeds


class Results(NamedTuple):
    """Stands for the chosen jobs, to be tabulated or drawn."""

    context: DeckContext
    listing: Listing
    refs: Sequence[Refs]
    state: States
    group: str | None
    having: Having
    replaced_too: bool
    over: str | None

    def table(self, select: str | None) -> Report | SeedReport:
        if self.over is None:
            return self._rows(select, None)
        rows = self._rows(select, facts := SeenRuns(self._over()))
        return over_seeds(rows, facts, parse_select(select or ""))

    def curves(self, metric: object) -> list[Series]:
        from gpudeck.engine.reports.curves import curves  # a table needs no numpy

        wanted = api_values.optional("metric", api_values.words, metric) or ()
        rows = self._rows(None, facts := SeenRuns(self._over(), for_plot=True))
        return curves(rows, facts, wanted, self.context.warn)

    def plot(
        self,
        metric: object,
        output: object,
        log: bool,
        title: str | None,
    ) -> list[Series]:
        from gpudeck.engine.reports.figures import check_output, draw

        check_output(path := api_values.parsed("output", text, output))
        log, title = api_values.switch("log", log), api_values.optional("title", text, title)
        lines = self.curves(metric)
        draw(lines, path, over=self._over(), log=log, title=title, warn=self.context.warn)
        return lines

    def _over(self) -> str | None:
        return api_values.optional("over", label, self.over)

    def _rows(self, select: str | None, facts: SeenRuns | None) -> Report:
        return report(
            self.context,
            self.listing,
            self.refs,
            self.state,
            self.group,
            select,
            self.replaced_too,
            self.having,
            seen=None if facts is None else facts.add,
        )
