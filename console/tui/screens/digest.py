"""Shows what has happened since a time."""

from __future__ import annotations

import time

from textual.app import ComposeResult

from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.engine.model.digest import Digest
from gpudeck.widgets.digest import DigestPanel

_USUAL = 12 * 3600.0


class DigestScreen(DeckScreen):
    """Keeps a digest up to date: of the time since the user left, or else of the last hours."""

    def __init__(self, left_at: float | None) -> None:
        super().__init__()
        self._since = left_at or time.time() - _USUAL
        self._panel = DigestPanel("Since you left" if left_at else "Digest")
        self.feed(self._fetch, self._panel.show, 60.0)

    def panels(self) -> ComposeResult:
        yield self._panel

    def _fetch(self) -> Digest:
        return self.app.deck.digest(time.time() - self._since)
