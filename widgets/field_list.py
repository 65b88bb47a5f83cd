"""Draws the fields that a form has folded away, narrowed as words are typed."""

from __future__ import annotations

from collections.abc import Mapping

from gpudeck.widgets.drawing.text import Line, clean, fit, inked, notice
from gpudeck.widgets.panel import Panel

_NAME = 32  # cells


class FieldList(Panel, can_focus=False):
    """Lists names with their help. With `any_name`, a name that is not listed is offered too."""

    MARGIN = 0

    def __init__(self, helps: Mapping[str, str], *, any_name: bool) -> None:
        super().__init__("More fields")
        self._helps, self._any_name = helps, any_name
        self._shown = list(helps)
        self._cursor = 0

    @property
    def chosen(self) -> str | None:
        return self._shown[self._cursor] if self._shown else None

    def narrow(self, text: str) -> None:
        """Keep the fields whose name or help has every word. The closest names come first."""
        words = text.casefold().replace("-", " ").replace("_", " ").split()
        typed = "_".join(words)
        found = (
            n
            for n, help in self._helps.items()
            if all(w in f"{n} {help.casefold()}" for w in words)
        )
        shown = sorted(found, key=lambda n: (n != typed, not n.startswith(typed), typed not in n))
        if self._any_name and typed.isidentifier() and typed not in shown:
            shown.append(typed)
        if shown != self._shown:
            self._shown, self._cursor = shown, 0
            self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        self.top = max(min(self.top, self._cursor), self._cursor - height + 1)
        lines: list[Line] = []
        for place, name in enumerate(self._shown):
            current = place == self._cursor
            help = clean(self._helps.get(name, "Pass on an option of this name"))
            line: Line = [("▌" if current else " ", "primary"), (f"{name:{_NAME}} ", "")]
            line.append((help, "muted"))
            lines.append(inked(fit(line, width), "cursor") if current else line)
        return lines or notice("Nothing matches.", width, height)

    def action_move(self, rows: int) -> None:
        self._cursor = max(0, min(self._cursor + rows, len(self._shown) - 1))
        self.redraw()
