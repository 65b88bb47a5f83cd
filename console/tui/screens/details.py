"""Shows one job in full."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from gpudeck.console.tui.screens.failure_keys import FailureKeys
from gpudeck.console.tui.screens.output_keys import OutputKeys
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.report import Row
from gpudeck.widgets.details import Details, DetailsPanel

if TYPE_CHECKING:
    from gpudeck.console.tui.monitor import QueueState


class DetailsScreen(OutputKeys, FailureKeys):
    """Keeps one job's details up to date, and closes if the job is removed."""

    def __init__(self, row: JobRow) -> None:
        super().__init__()
        self._row = row
        self._panel = DetailsPanel("Details")
        self._feed = self.feed(self._fetch, self._panel.show, 2.0)
        self.feed(self._measure, self._panel.show_disk, 60.0)
        self._evaluations: int | None = None  # how many are done
        self._scores_feed = self.feed(self._fetch_scores, self._panel.show_scores, None)

    def panels(self) -> ComposeResult:
        yield self._panel

    @property
    def job(self) -> JobRow:
        return self._row

    def queue_changed(self, queue: QueueState) -> None:
        evaluations = sum(row.kind == "eval" and row.state == "done" for row in queue.rows)
        if evaluations != self._evaluations:
            self._evaluations = evaluations
            self._scores_feed.poke()
        same = (row for row in queue.rows if row.id == self._row.id and row.host == self._row.host)
        row = next(same, None)
        if row is None and self.is_active:  # removed
            self.app.pop_screen()
        elif row is not None and row is not self._row:
            if row.attempt != self._row.attempt:  # the scores were of an earlier model
                self._scores_feed.poke()
            self._row = row
            self._feed.poke()
            self.show_hints()

    def _measure(self) -> str:
        return "".join(use.size for use in self.app.deck.disk_use(self._row, timeout=10)[:1])

    def _fetch_scores(self) -> list[Row]:
        """Return the job's row of a report, if evaluation jobs have scored its model."""
        if self._row.kind == "eval" or not self._row.managed:
            return []
        return [run for run in self.app.deck.report(self._row.ref, all=True) if run.scores]

    def _fetch(self) -> Details:
        job, queue = self.app.deck.job(self._row.ref), self.app.monitor.queue
        after = set(job.after)
        rows = queue.rows if queue and after else ()
        parents = [row for row in rows if row.id in after and row.host == job.host]
        return Details(job, time.time(), parents)
