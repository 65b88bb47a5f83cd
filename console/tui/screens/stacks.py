"""Shows where one job's Python processes are."""

from __future__ import annotations

from textual.app import ComposeResult

from gpudeck.common.errors import UserError
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import STARTED
from gpudeck.widgets.stacks import JobStacks, StacksPanel

_INTERVAL = 3.0
_ON_A_CLUSTER = 60.0  # there, each look may start a job step


class StacksScreen(DeckScreen):
    """Reads the job's stacks again and again, so that a process that moves is seen to."""

    def __init__(self, row: JobRow) -> None:
        super().__init__()
        self._ref = row.ref
        self._panel = StacksPanel(f"#{row.ref} {row.name}")
        self._feed = self.feed(self._fetch, self._panel.show, _INTERVAL)

    def panels(self) -> ComposeResult:
        yield self._panel

    def _fetch(self) -> JobStacks:
        deck = self.app.deck
        try:
            job = deck.job(self._ref)
            self._feed.interval = _ON_A_CLUSTER if job.remote_id else _INTERVAL
            return JobStacks(deck.stack(job), job.state in STARTED)
        except UserError as error:
            return JobStacks((), problem=str(error))
