"""Draws the fields that a form has folded away, narrowed as words are typed."""

from __future__ import annotations

from collections.abc import Mapping

from gpudeck.widgets.drawing.text import Line, clean, fit
from gpudeck.widgets.narrowing_list import NarrowingList

_NAME = 32  # cells


class FieldList(NarrowingList[str]):
    """Lists names with their help. With `any_name`, a name that is not listed is offered too."""

    def __init__(self, helps: Mapping[str, str], *, any_name: bool) -> None:
        super().__init__("More fields", list(helps))
        self._helps, self._any_name = helps, any_name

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

    def line(self, item: str, width: int) -> Line:
        help = clean(self._helps.get(item, "Pass on an option of this name"))
        return fit([(f"{item:{_NAME}} ", ""), (help, "muted")], width)
