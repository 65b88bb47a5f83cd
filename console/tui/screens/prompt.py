"""Takes one line of input in place of the hints, over a screen that stays live."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Label

from gpudeck.console.tui.logs.pane import LogPane
from gpudeck.widgets.field import Field
from gpudeck.widgets.keys import Keys

Listener = Callable[[str], object]


class Prompt(ModalScreen[None]):
    """Asks for one line of text.

    `change` gets the text as it is typed, and an empty one on Esc. `accept` gets it on Enter.
    """

    DEFAULT_CSS = """
    Prompt Horizontal { dock: bottom; height: 1; background: $surface; }
    Prompt Label { padding-left: 1; color: $primary; text-style: bold; }
    Prompt Input { width: 1fr; }
    """
    BINDINGS: ClassVar[Keys] = [Binding("escape", "abandon")]

    def __init__(
        self,
        label: str,
        text: str = "",
        *,
        example: str = "",
        change: Listener = lambda _: None,
        accept: Listener = lambda _: None,
        select: bool = True,  # the text, so that typing replaces it
        field: Field | None = None,  # in place of a plain one
    ) -> None:
        super().__init__()
        self.styles.background = "transparent"
        self._label = Label(label, markup=False)
        self._input = field or Field(text, example, select_on_focus=select)
        self._change, self._accept = change, accept

    def compose(self) -> ComposeResult:
        yield Horizontal(self._label, self._input)

    def on_mount(self) -> None:
        self.set_focus(self._input)

    def on_input_changed(self) -> None:
        if self.is_active:
            self._change(self._input.value)

    def on_input_submitted(self) -> None:
        if self.is_active:
            self._change(self._input.value)
            self.dismiss()
            self._accept(self._input.value)

    def action_abandon(self) -> None:
        self._change("")
        self.dismiss()


def log_search(pane: LogPane) -> Prompt:
    """Make the prompt that searches this pane's log."""
    return Prompt("Search: ", pane.search_text, change=pane.highlight, accept=pane.search_for)
