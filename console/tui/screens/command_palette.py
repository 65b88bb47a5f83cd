"""Offers commands by name, in a list that narrows as the user types.

Textual's own palette raises on PgUp with no match, and in a narrow terminal.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.console.tui.screens.list_prompt import ListPrompt
from gpudeck.widgets.choices import Choice, ChoicesPanel


class PaletteScreen(ListPrompt):
    """Narrows a list of choices as the user types, and runs the one that is chosen."""

    DEFAULT_CSS = """
    PaletteScreen ChoicesPanel { width: 80; max-width: 100%; height: 14; max-height: 100%; }
    """
    PAGE = 10

    def __init__(self, heading: str, choices: Sequence[Choice]) -> None:
        self._choices = ChoicesPanel(heading, choices)
        super().__init__(": ", self._choices, example="type to search", accept=self._run)

    def _run(self, _text: str) -> None:
        if choice := self._choices.chosen:
            self.app.call_later(choice.run)
