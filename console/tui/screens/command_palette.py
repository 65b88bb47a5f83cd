"""Offers commands by name, in a list that narrows as the user types.

Textual's own palette raises on PgUp with no match, and in a narrow terminal.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.console.tui.screens.prompt import Prompt
from gpudeck.widgets.choices import Choice, ChoicesPanel
from gpudeck.widgets.keys import Keys


class PaletteScreen(Prompt):
    """Narrows a list of choices as the user types, and runs the one that is chosen."""

    DEFAULT_CSS = """
    PaletteScreen ChoicesPanel { width: 80; max-width: 100%; height: 14; max-height: 100%; }
    """
    BINDINGS: ClassVar[Keys] = [
        Binding("down,ctrl+n,tab", "move(1)", priority=True),
        Binding("up,ctrl+p,shift+tab", "move(-1)", priority=True),
        Binding("pagedown", "move(10)", priority=True),
        Binding("pageup", "move(-10)", priority=True),
    ]

    def __init__(self, heading: str, choices: Sequence[Choice]) -> None:
        self._choices = ChoicesPanel(heading, choices)
        super().__init__(
            ": ", example="type to search", change=self._choices.narrow, accept=self._run
        )
        self.styles.align = ("left", "bottom")

    def compose(self) -> ComposeResult:
        yield self._choices
        yield from super().compose()

    def action_move(self, rows: int) -> None:
        self._choices.action_move(rows)

    def _run(self, _text: str) -> None:
        if choice := self._choices.chosen:
            self.app.call_later(choice.run)
