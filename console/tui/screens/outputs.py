"""Shows a run's checkpoints, and what differs between two runs."""

from __future__ import annotations

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.console.tui.background import EXPECTED_ERRORS
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.outputs import RunCheckpoint, RunDiff
from gpudeck.engine.model.state import ENDED
from gpudeck.widgets.checkpoints import CheckpointsPanel
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.run_diff import DiffPanel

_WHILE_RUNNING = 15.0  # seconds


class CheckpointsScreen(DeckScreen):
    """Lists one run's checkpoints, and looks again now and then while it may save more."""

    BINDINGS: ClassVar[Keys] = [
        key("y,enter", "checkpoints.copy", "Copy the checkpoint's path", "copy path"),
    ]

    def __init__(self, job: JobRow) -> None:
        super().__init__()
        self._ref, self._panel = job.ref, CheckpointsPanel(job)
        self.feed(self._fetch, self._take, None if job.state in ENDED else _WHILE_RUNNING)

    def panels(self) -> ComposeResult:
        yield self._panel

    def hint(self, binding: Binding) -> str:
        return binding.description if self._panel.chosen else ""

    def _fetch(self) -> list[RunCheckpoint] | str:
        try:
            return self.app.deck.checkpoints(self._ref)
        except EXPECTED_ERRORS as error:
            return str(error)

    def _take(self, found: list[RunCheckpoint] | str) -> None:
        self._panel.show(found)
        self.show_hints()

    def action_copy(self) -> None:
        if chosen := self._panel.chosen:
            self.app.copy(chosen.path, chosen.path)


class DiffScreen(DeckScreen):
    """Compares two runs once, away from the keys."""

    def __init__(self, first: JobRow, second: JobRow) -> None:
        super().__init__()
        self._refs, self._panel = (first.ref, second.ref), DiffPanel()
        self.feed(self._fetch, self._panel.show, None)

    def panels(self) -> ComposeResult:
        yield self._panel

    def _fetch(self) -> RunDiff | str:
        try:
            return self.app.deck.diff(*self._refs)
        except EXPECTED_ERRORS as error:
            return str(error)
