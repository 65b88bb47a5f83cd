"""Searches the fields that a form has folded away."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.console.tui.screens.prompt import Prompt
from gpudeck.widgets.field_list import FieldList
from gpudeck.widgets.keys import Keys


class FieldSearch(Prompt):
    """Narrows the fields as the user types, and passes on the name of the chosen one."""

    DEFAULT_CSS = """
    FieldSearch FieldList { width: 100%; height: 16; max-height: 100%; }
    """
    BINDINGS: ClassVar[Keys] = [
        Binding("down,ctrl+n,tab", "move(1)", priority=True),
        Binding("up,ctrl+p,shift+tab", "move(-1)", priority=True),
        Binding("pagedown", "move(12)", priority=True),
        Binding("pageup", "move(-12)", priority=True),
    ]

    def __init__(
        self, helps: Mapping[str, str], chosen: Callable[[str], object], *, any_name: bool
    ) -> None:
        self._list, self._chosen = FieldList(helps, any_name=any_name), chosen
        example = "type a name, or words of its help"
        super().__init__("Field: ", example=example, change=self._list.narrow, accept=self._take)
        self.styles.align = ("left", "bottom")

    def compose(self) -> ComposeResult:
        yield self._list
        yield from super().compose()

    def action_move(self, rows: int) -> None:
        self._list.action_move(rows)

    def _take(self, _text: str) -> None:
        if name := self._list.chosen:
            self._chosen(name)
