"""Defines the part of the app that screens and panes use. It imports none of them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from textual.app import App
from textual.notifications import SeverityLevel
from textual.screen import Screen

from gpudeck.console.tui import terminal
from gpudeck.console.tui.absence import Absence
from gpudeck.console.tui.background import ActionQueue
from gpudeck.console.tui.monitor import Listener, Monitor
from gpudeck.console.tui.terminal_input import TolerantDriver
from gpudeck.widgets.drawing.text import clean, clean_for_clipboard

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_BRIEF, _LONG = 2.5, 10  # seconds for which a toast shows


class BaseApp(App[None]):
    """Gives screens the deck, the threads that talk to it, toasts and the clipboard."""

    def __init__(self, deck: Deck, title: str, *, ansi_color: bool | None) -> None:
        super().__init__(driver_class=TolerantDriver, ansi_color=ansi_color)
        self.deck = deck
        self.keymap = dict(deck.settings.keys)
        self.monitor = Monitor(self, deck, title, self.listeners, self.tell)
        self.actions = ActionQueue(self, lambda error: self.tell(str(error), severity="error"))
        # A queue of their own, so that a slow disk holds up no cancel.
        self.deletions = ActionQueue(self, lambda error: self.tell(str(error), severity="error"))
        # What was typed in each form that was closed and not sent. It is never stored.
        self.unsent_forms: dict[object, dict[str, str]] = {}
        self.absence = Absence(deck, self.actions)
        self._told_at: float | None = None

    def listeners(self) -> Sequence[Listener]:
        """Return the open screens that the monitor keeps up to date."""
        raise NotImplementedError

    def help_screen(self) -> Screen[None]:
        """Make the screen that lists every key."""
        raise NotImplementedError

    def tell(self, message: str, title: str = "", severity: SeverityLevel = "information") -> None:
        """Show a toast, whose text may come from a job. Any thread may call this."""
        text = "\n".join(map(clean, message.splitlines()))
        timeout = _BRIEF if severity == "information" else _LONG
        self._told_at = time.monotonic()
        self.notify(text, title=clean(title), severity=severity, timeout=timeout, markup=False)
        self.call_later(self._drop_empty_holders)

    def _drop_empty_holders(self) -> None:
        """Textual keeps the container of each toast that it clears, and the toast with it."""
        for screen in self.screen_stack:
            for holder in screen.query("ToastHolder"):
                if holder.is_mounted and not holder.children:
                    holder.remove()

    def drop_seen_toasts(self) -> None:
        """Uncover the screen for a user who has had time to see the toasts, and goes on."""
        if self._told_at is not None and time.monotonic() - self._told_at >= _BRIEF:
            self._told_at = None
            self.clear_notifications()

    def copy(self, text: str, what: str) -> None:
        """Put text on the clipboard, and tell the user `what` was copied."""
        text = clean_for_clipboard(text)
        self.copy_to_clipboard(text)
        self.actions.run(partial(terminal.copy_through_tmux, text))
        self.tell(f"Copied {what}.")
