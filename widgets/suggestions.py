"""Draws the list of suggestions that drops down from a field."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len
from textual.geometry import Offset, Region

from gpudeck.engine.model.suggestion import Suggestion
from gpudeck.widgets.drawing.canvas import Canvas
from gpudeck.widgets.drawing.text import Line, ending, fit, inked, right, with_control_symbols

_ROWS = 7
_FRAME = 4  # columns: the border and the margin on each side


class SuggestionList(Canvas):
    """Floats over a screen, below a field or above it, and marks the chosen row."""

    DEFAULT_CSS = "SuggestionList { position: absolute; overlay: screen; display: none; }"

    def __init__(self) -> None:
        super().__init__()
        self._rows: Sequence[Suggestion] = ()
        self._chosen: int | None = None
        self._hint, self._top, self._cuts_start = "", 0, True

    def show(
        self,
        field: Region,
        rows: Sequence[Suggestion],
        chosen: int | None,
        hint: str,
        *,
        cuts_start: bool = True,
    ) -> None:
        """Show these rows beside a field. A long value loses its start, as suits a path."""
        self._rows = [Suggestion(*map(with_control_symbols, row)) for row in rows]
        self._chosen, self._hint, self._cuts_start = chosen, hint, cuts_start
        screen = self.screen.size
        below, height = screen.height - field.bottom, min(len(rows), _ROWS) + 2
        goes_below = below >= height or below >= field.y
        height = min(height, below if goes_below else field.y)
        values, notes = self._widths()
        wanted = max(values + (notes and min(notes, 44) + 2), cell_len(hint) + 10) + _FRAME
        width = min(wanted, screen.width)
        x = max(0, min(field.x - _FRAME // 2, screen.width - width))
        place = Offset(x, field.bottom if goes_below else field.y - height)
        if place != self.absolute_offset:
            self.absolute_offset = place
            self.refresh(layout=True)
        self.styles.width, self.styles.height, self.display = width, height, True
        self.redraw()

    def _widths(self) -> tuple[int, int]:
        values = max((cell_len(row.value) for row in self._rows), default=0)
        return values, max((cell_len(row.note) for row in self._rows), default=0)

    def draw(self, width: int, height: int) -> list[Line]:
        chosen, count, room = self._chosen, len(self._rows), width - _FRAME
        self._top = 0 if chosen is None else max(min(self._top, chosen), chosen - height + 3)
        values, notes = self._widths()
        values = min(values, room - (notes and min(notes + 2, room // 3)))
        ink = "faint" if chosen is None else "primary"
        lines: list[Line] = [[("╭" + "─" * (width - 2) + "╮", ink)]]
        for at, (value, note) in list(enumerate(self._rows))[self._top : self._top + height - 2]:
            value = ending(value, values) if self._cuts_start else value
            cells = [*fit([(value, "")], values), *([("  " + note, "muted")] if note else [])]
            line = [("▌" if at == chosen else " ", "primary"), *fit(cells, room), (" ", "")]
            lines.append(
                [("│", ink), *(inked(line, "cursor") if at == chosen else line), ("│", ink)]
            )
        hidden = count - self._top - (height - 2)
        hint = f" {self._hint} " if self._hint else ""
        more = f" +{hidden} " if hidden > 0 else ""
        rule = "─" * (width - 4 - cell_len(hint + more))
        edge = right([(more, "muted"), (rule, ink), (hint, "muted")], width - 4)
        return [*lines, [("╰─", ink), *edge, ("─╯", ink)]]
