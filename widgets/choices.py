"""Draws a list that narrows as words are typed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpudeck.widgets.drawing.text import Line, spread
from gpudeck.widgets.narrowing_list import NarrowingList


class Choice(NamedTuple):
    """Names something that the user can run, with its key and its command if it has them."""

    name: str
    run: Callable[[], object]
    key: str = ""
    command: str = ""  # what does the same after `gpudeck`; several have commas between

    @property
    def commands(self) -> list[str]:
        return self.command.split(", ") if self.command else []


class ChoicesPanel(NarrowingList[Choice]):
    """Lists choices, with a cursor on one."""

    def __init__(self, heading: str, choices: Sequence[Choice]) -> None:
        super().__init__(heading, choices)
        self._all = choices

    def offer(self, choices: Sequence[Choice]) -> None:
        """Replace the choices that `narrow` goes through."""
        self._all = choices

    def narrow(self, text: str) -> None:
        """Keep the choices that hold every word.

        The one whose command is the text comes first, then those that begin with it, and last
        those that hold it only inside a word.
        """
        text = text.strip().casefold().removeprefix("gpudeck ")
        words = text.split()
        found = (
            c for c in self._all if all(w in f"{c.name} {c.command}".casefold() for w in words)
        )
        shown = sorted(
            found,
            key=lambda c: (
                text not in c.commands,
                not any(each.startswith(f"{text} ") for each in c.commands),
                not c.name.casefold().startswith(text),
                not all(f" {w}" in f" {c.name} {c.command}".casefold() for w in words),
            ),
        )
        if [choice.name for choice in shown] != [choice.name for choice in self._shown]:
            self._cursor = 0
        self._shown = shown
        self.redraw()

    def line(self, item: Choice, width: int) -> Line:
        ways: Line = [(item.command, "muted"), (f" {item.key:>2} ", "primary")]
        return spread([(item.name, "")], ways, width)
