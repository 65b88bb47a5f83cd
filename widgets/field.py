"""Takes a line of input, keeps control characters in its value, and shows symbols for them."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from rich.cells import cell_len
from rich.highlighter import Highlighter
from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.widgets import Input

from gpudeck.widgets.drawing.text import with_control_symbols
from gpudeck.widgets.keys import Keys

_PATIENCE = 1.0  # seconds


class Field(Input):
    """Takes one line of text, and shows `example` while it is empty."""

    # With these and `take`, each key has had its effect before the app reads the next. Otherwise
    # letters that arrive together over a slow link overtake the Backspace between them.
    BINDINGS: ClassVar[Keys] = [
        replace(binding, priority=True) for binding in Binding.make_bindings(Input.BINDINGS)
    ]

    def __init__(
        self, text: str, example: str, *, name: str | None = None, select_on_focus: bool = True
    ) -> None:
        super().__init__(
            text,
            example,
            _ControlSymbols(self),
            name=name,
            compact=True,
            select_on_focus=select_on_focus,
        )

    def take(self, event: events.Event) -> bool:
        """Insert what an event types or pastes, and say whether it was such an event."""
        if isinstance(event, events.Key) and event.is_printable:
            self.replace(event.character or "", *self.selection)
        elif isinstance(event, events.Paste) and event.text:
            self.replace(event.text.splitlines()[0], *self.selection)
        else:
            return False
        return True

    async def action_submit(self) -> None:
        """Have the screen take the text now, before any key that follows can change it."""
        screen, taken = self.screen, asyncio.Event()
        if screen.post_message(self.Submitted(self, self.value)) and screen.call_later(taken.set):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(taken.wait(), _PATIENCE)

    # Textual measures the value, in which a control character has no width, and not what it draws.
    def _position_to_cell(self, position: int) -> int:
        return cell_len(with_control_symbols(self.value[:position]))

    def _cell_offset_to_index(self, offset: int) -> int:
        offset += self.scroll_offset.x
        for index, character in enumerate(with_control_symbols(self.value)):
            if (offset := offset - cell_len(character)) < 0:
                return index
        return len(self.value)


class _ControlSymbols(Highlighter):
    """Makes a field draw a symbol for each control character."""

    def __init__(self, field: Input) -> None:
        self._field = field

    def highlight(self, text: Text) -> None:
        text.plain = with_control_symbols(
            self._field.value
        )  # Rich has dropped a few controls from `text`
