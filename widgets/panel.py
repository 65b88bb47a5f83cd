"""Defines a canvas that has a frame, takes the focus and scrolls.

The frame is drawn here because a change to one of Textual's border titles repaints the whole
widget, and titles here change every second.
"""

from __future__ import annotations

from typing import ClassVar

from textual import events

from gpudeck.widgets.drawing.canvas import Canvas
from gpudeck.widgets.drawing.text import Line, clip, fit, width_of
from gpudeck.widgets.keys import Keys, key

FAR = 1 << 40  # rows: past either end of anything


class Panel(Canvas, can_focus=True):
    """Draws a frame and a scroll bar around what a subclass gives in `content` or `body`."""

    DEFAULT_CSS = "Panel { width: 1fr; height: 1fr; }"
    BINDINGS: ClassVar[Keys] = [
        key("j,down", "move.down", "Down", action="move(1)"),
        key("k,up", "move.up", "Up", action="move(-1)"),
        key("pagedown,ctrl+d", "move.page_down", "Down a page", action="page(1)"),
        key("pageup,ctrl+u", "move.page_up", "Up a page", action="page(-1)"),
        key("g,home", "move.top", "To the top", action=f"move({-FAR})"),
        key("G,end", "move.bottom", "To the bottom; a log then follows", action=f"move({FAR})"),
    ]
    MARGIN = 1

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.heading = heading
        self.top = 0
        self.extent: tuple[float, float] | None = None  # the part in view, if not all of it

    def content(self, width: int, height: int) -> list[Line]:
        """Return every line, for a panel that is short enough to draw whole."""
        raise NotImplementedError

    def body(self, width: int, height: int) -> list[Line]:
        """Return the lines in view."""
        lines = self.content(width, height)
        return lines[self.window(len(lines), height)]

    def caption(self) -> Line:
        """Return what follows the heading."""
        return []

    def status(self) -> Line:
        """Return what stands at the right of the top edge."""
        return []

    def footnote(self, width: int) -> Line:
        """Return what stands at the right of the bottom edge."""
        return []

    def window(self, count: int, height: int) -> slice:
        """Return which of `count` rows are in view, and set the scroll bar to match."""
        self.top = max(0, min(self.top, count - height))
        self.extent = (self.top / count, (self.top + height) / count) if count > height else None
        return slice(self.top, self.top + height)

    @property
    def inner_size(self) -> tuple[int, int]:
        width, height = self.outer_size
        return max(1, width - 2 - 2 * self.MARGIN), max(1, height - 2)

    def draw(self, width: int, height: int) -> list[Line]:
        ink = "primary" if self.has_focus else "faint"
        inner_width, inner_height = self.inner_size
        body = self.body(inner_width, inner_height)
        margin, thumb = " " * self.MARGIN, self._thumb(inner_height)
        heading: Line = [(f" {self.heading} ", "primary chip" if self.has_focus else "bold")]
        return [
            _edge("╭╮", heading + _padded(self.caption()), _padded(self.status()), width, ink),
            *(
                [
                    ("│" + margin, ink),
                    *fit(body[y] if y < len(body) else [], inner_width),
                    (margin + ("┃" if y in thumb else "│"), ink),
                ]
                for y in range(inner_height)
            ),
            _edge("╰╯", [], _padded(self.footnote(width - 6)), width, ink),
        ]

    def _thumb(self, height: int) -> range:
        if self.extent is None:
            return range(0)
        start, end = self.extent
        size = min(height, max(1, round((end - start) * height)))
        first = height - size if end >= 1 else min(int(start * height), height - size)
        return range(first, first + size)

    def action_move(self, rows: int) -> None:
        self.top += rows
        self.redraw()

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.inner_size[1] - 1))

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.redraw()  # and not the inherited restyling, which repaints every cell

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-3)


def _padded(line: Line) -> Line:
    return [(" ", ""), *line, (" ", "")] if line else []


def _edge(corners: str, left: Line, end: Line, width: int, ink: str) -> Line:
    room = width - 4
    end = clip(end, room - width_of(left[:1]))
    left = clip(left, room - width_of(end))
    rule = "─" * (room - width_of(left) - width_of(end))
    return [(corners[0] + "─", ink), *left, (rule, ink), *end, ("─" + corners[1], ink)]
