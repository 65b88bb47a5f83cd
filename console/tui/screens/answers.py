"""Shows the answers of one run, or of several side by side."""

from __future__ import annotations

from collections.abc import Sequence

from textual.app import ComposeResult

from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.widgets.answers import AnswersPanel, RunAnswers


class AnswersScreen(DeckScreen):
    """Keeps these jobs' answers to their sample prompts up to date."""

    def __init__(self, refs: Sequence[str]) -> None:
        super().__init__()
        self._refs = refs
        self._panel = AnswersPanel("Answers")
        self.feed(self._fetch, self._panel.show, 2.0)

    def panels(self) -> ComposeResult:
        yield self._panel

    def _fetch(self) -> list[RunAnswers]:
        deck = self.app.deck
        return [RunAnswers(deck.job(ref), deck.answers(ref)) for ref in self._refs]
