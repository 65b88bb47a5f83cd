"""Draws the bars at the top and bottom of the screen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpudeck.engine.model.state import State
from gpudeck.widgets.drawing.canvas import Canvas
from gpudeck.widgets.drawing.text import (
    Line,
    as_many_as_fit,
    clip,
    format_clock,
    inked,
    join,
    spread,
    width_of,
)
from gpudeck.widgets.states import tally


class Overview(NamedTuple):
    """Holds what the top bar shows."""

    title: str
    now: float
    counts: Mapping[State, int] = {}
    ram: str | None = None
    warning: str | None = None


class TopBar(Canvas):
    """Shows the host, the counts of jobs, the RAM and the time, or else a warning."""

    DEFAULT_CSS = "TopBar { dock: top; height: 1; }"
    _overview = Overview("", 0)

    def show(self, overview: Overview) -> None:
        self._overview = overview
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        title, now, counts, ram, warning = self._overview
        brand: Line = [(" gpudeck ", "accent chip"), (" ", "")]
        if warning:
            return [inked(spread([*brand, (f"! {warning}", "warning bold")], [], width), "band")]
        end: Line = []
        if ram and width >= 80:
            end = [("RAM ", "muted"), (ram, ""), (f"  {format_clock(now, now)} ", "muted")]
        room = width - width_of(brand + end) - 1
        name = clip([(title, "bold")], max(16, room - 36))
        left = brand + as_many_as_fit([name, *tally(counts)], room)
        return [inked(spread(left, end, width), "band")]


class HintBar(Canvas):
    """Shows as many keys and their meanings as fit."""

    DEFAULT_CSS = "HintBar { dock: bottom; height: 1; }"
    _hints: Sequence[tuple[str, str]] = ()

    def show(self, hints: Sequence[tuple[str, str]]) -> None:
        """Show pairs of key and meaning. The last two, help and the way out, are never dropped."""
        self._hints = hints
        self.redraw()

    def draw(self, width: int, height: int) -> list[Line]:
        parts = [hint(name, meaning) for name, meaning in self._hints]
        end: Line = [*join(parts[-2:]), (" ", "")]
        left = as_many_as_fit(parts[:-2], width - width_of(end) - 3)
        return [inked(spread([(" ", ""), *left], end, width), "band")]


def hint(name: str, meaning: str) -> Line:
    return [(name, "primary bold"), (f" {meaning}", "muted")]
