"""Searches the fields that a form has folded away."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gpudeck.console.tui.screens.list_prompt import ListPrompt
from gpudeck.widgets.field_list import FieldList


class FieldSearch(ListPrompt):
    """Narrows the fields as the user types, and passes on the name of the chosen one."""

    DEFAULT_CSS = """
    FieldSearch FieldList { width: 100%; height: 16; max-height: 100%; }
    """
    PAGE = 12

    def __init__(
        self, helps: Mapping[str, str], chosen: Callable[[str], object], *, any_name: bool
    ) -> None:
        self._list, self._chosen = FieldList(helps, any_name=any_name), chosen
        example = "type a name, or words of its help"
        super().__init__("Field: ", self._list, example=example, accept=self._take)

    def _take(self, _text: str) -> None:
        if name := self._list.chosen:
            self._chosen(name)
