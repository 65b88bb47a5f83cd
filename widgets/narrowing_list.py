"""Defines a list with a cursor, which narrows as words are typed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Generic, TypeVar

from gpudeck.widgets.drawing.text import Line, inked, notice
from gpudeck.widgets.panel import Panel

_Item = TypeVar("_Item")


class NarrowingList(Panel, Generic[_Item], can_focus=False):
    """Draws the items that a subclass keeps in `narrow`, each as its `line`."""

    MARGIN = 0

    def __init__(self, heading: str, items: Sequence[_Item]) -> None:
        super().__init__(heading)
        self._shown = items
        self._cursor = 0

    @property
    def chosen(self) -> _Item | None:
        return self._shown[self._cursor] if self._shown else None

    def narrow(self, text: str) -> None:
        """Keep the items that fit what has been typed."""
        raise NotImplementedError

    def line(self, item: _Item, width: int) -> Line:
        """Return an item's line, which is just this wide."""
        raise NotImplementedError

    def content(self, width: int, height: int) -> list[Line]:
        self.top = max(min(self.top, self._cursor), self._cursor - height + 1)
        lines: list[Line] = []
        for place, item in enumerate(self._shown):
            current = place == self._cursor
            line: Line = [("▌" if current else " ", "primary"), *self.line(item, width - 1)]
            lines.append(inked(line, "cursor") if current else line)
        return lines or notice("Nothing matches.", width, height)

    def action_move(self, rows: int) -> None:
        self._cursor = max(0, min(self._cursor + rows, len(self._shown) - 1))
        self.redraw()
