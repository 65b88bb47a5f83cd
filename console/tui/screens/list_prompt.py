"""Takes a line of input under a list, which narrows as the user types."""

from __future__ import annotations

from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.console.tui.screens.prompt import Listener, Prompt
from gpudeck.widgets.keys import Keys
from gpudeck.widgets.narrowing_list import NarrowingList


class ListPrompt(Prompt):
    """Moves the list's cursor with the keys that the line has no use for."""

    BINDINGS: ClassVar[Keys] = [
        Binding("down,ctrl+n,tab", "move(1)", priority=True),
        Binding("up,ctrl+p,shift+tab", "move(-1)", priority=True),
        Binding("pagedown", "page(1)", priority=True),
        Binding("pageup", "page(-1)", priority=True),
    ]
    PAGE: ClassVar[int]  # rows

    def __init__(
        self, label: str, items: NarrowingList[Any], *, example: str, accept: Listener
    ) -> None:
        super().__init__(label, example=example, change=items.narrow, accept=accept)
        self._items = items
        self.styles.align = ("left", "bottom")

    def compose(self) -> ComposeResult:
        yield self._items
        yield from super().compose()

    def action_move(self, rows: int) -> None:
        self._items.action_move(rows)

    def action_page(self, direction: int) -> None:
        self._items.action_move(direction * self.PAGE)
