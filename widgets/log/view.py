"""Scrolls within a page of a log, and asks for another as it nears an edge."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

from gpudeck.common.units import format_size
from gpudeck.widgets.drawing.text import Line, fold, join, notice, skip
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.log.page import LogLine, LogPage
from gpudeck.widgets.panel import FAR, Panel

Place = tuple[int, int]  # a line of the page, and a row of it when it wraps

_NEAR_EDGE = 100  # lines


class LogView(Panel):
    """Draws the page that it is given. A subclass fetches pages in `want_page`."""

    BINDINGS: ClassVar[Keys] = [
        key("f", "log.follow", "Follow the end, or stop following", "follow"),
        key("w", "log.wrap", "Wrap long lines", "wrap"),
        key("right", "log.right", "Scroll right", action="pan(1)"),
        key("left", "log.left", "Scroll left", action="pan(-1)"),
    ]

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        self.page = LogPage()
        self.anchor_offset: int | None = None  # of the top line; None while following
        self.search: re.Pattern[str] | None = None
        self.marked: int | None = None  # an offset in the line that a search or a jump found
        self._row = 0
        self._wrap = False
        self._left = 0

    def want_page(self) -> None:
        """Ask for the page around `anchor_offset`, which is then to be passed to `show`."""

    def show(self, page: LogPage) -> None:
        self.page = page
        if self.anchor_offset is not None and self.anchor_offset > page.size:  # truncated
            self.anchor_offset = self.marked = None
            self.want_page()
        self.redraw()

    def reset(self) -> None:
        self.anchor_offset = self.marked = None
        self._left = 0
        self.show(LogPage())

    def reveal(self, page: LogPage, offset: int) -> None:
        """Mark the line at an offset, and show it with what led up to it."""
        self.page, self.marked, self._left = page, offset, 0
        if page.lines:
            index = self._index(offset)
            self._settle(self._step((index, 0), -(self.inner_size[1] // 2)))
            match = self.search.search(page.lines[index].text) if self.search else None
            if match and not self._wrap and match.end() >= self.inner_size[0]:
                self._left = max(0, match.start() - self.inner_size[0] // 2)
        self.redraw()

    @property
    def lines_in_view(self) -> list[LogLine]:
        places = islice(self._walk(self._first(), 1), self.inner_size[1]) if self.page.lines else ()
        return [self.page.lines[index] for index in dict.fromkeys(index for index, _ in places)]

    @property
    def marked_line(self) -> LogLine | None:
        if self.marked is None or not self.page.lines:
            return None
        inside = self.page.start <= self.marked <= self.page.end
        return self.page.lines[self._index(self.marked)] if inside else None

    def _index(self, offset: int) -> int:
        return max(0, bisect_right(self.page.lines, offset, key=lambda line: line.offset) - 1)

    def _rows(self, index: int) -> list[Line]:
        line = self.page.lines[index]
        if line is not self.marked_line:
            spans = line.spans(self.search)
        elif self.search and self.search.search(line.text):
            spans = line.spans(self.search, "accent chip")
            spans = [(text, ink or "bold") for text, ink in spans]
        else:
            spans = [(line.text, "error chip")]
        return fold(spans, self.inner_size[0]) if self._wrap else [skip(spans, self._left)]

    def _height(self, index: int) -> int:
        text = self.page.lines[index].text
        return len(fold([(text, "")], self.inner_size[0])) if self._wrap else 1

    def _walk(self, start: Place, direction: int) -> Iterator[Place]:
        """Yield each row's place from `start` on, downwards for 1 and upwards for -1."""
        index, row = start
        while 0 <= index < len(self.page.lines):
            rows = range(self._height(index))[::direction]
            for each in rows:
                if index != start[0] or (each - min(row, len(rows) - 1)) * direction >= 0:
                    yield index, each
            index += direction

    def _step(self, start: Place, rows: int) -> Place:
        *_, last = islice(self._walk(start, 1 if rows > 0 else -1), abs(rows) + 1)
        return last

    def _last_screen(self) -> Place:
        return self._step((len(self.page.lines) - 1, FAR), 1 - self.inner_size[1])

    def _first(self) -> Place:
        if self.anchor_offset is None:
            return self._last_screen()
        return min((self._index(self.anchor_offset), self._row), self._last_screen())

    def _settle(self, place: Place) -> None:
        """Put this place at the top of the view, and stop following."""
        self.anchor_offset, self._row = self.page.lines[place[0]].offset, place[1]

    def body(self, width: int, height: int) -> list[Line]:
        self.extent = None
        if not self.page.lines:
            return notice(self.page.note or "", width, height)
        first, row = self._first()
        rows = self._rows(first)[row:]
        after = first + 1
        while len(rows) < height and after < len(self.page.lines):
            rows += self._rows(after)
            after += 1
        start = self.page.lines[first].offset
        end = self.page.lines[after].offset if after < len(self.page.lines) else self.page.end
        if self.anchor_offset is not None and self.page.size and (start or end < self.page.size):
            self.extent = (start / self.page.size, end / self.page.size)
        return rows[:height]

    def footnote(self, width: int) -> Line:
        notes = [
            "wrapped" if self._wrap else "",
            f"from column {self._left + 1}" if self._left else "",
        ]
        if self.extent:
            notes.append(f"{self.extent[1]:.0%} of {format_size(self.page.size)}")
        return join([[(note, "muted")] for note in notes if note], " · ")

    def action_move(self, rows: int) -> None:
        page, following = self.page, self.anchor_offset is None
        if not page.lines or (following and rows > 0):
            return
        if abs(rows) == FAR:
            self.anchor_offset, self._row = 0 if rows < 0 else None, 0
            self.want_page()
        else:
            place = self._step(self._first(), rows)
            self._settle(place)
            if rows > 0 and page.end == page.size and place >= self._last_screen():
                self.anchor_offset = None
            near_start = page.start and place[0] < _NEAR_EDGE
            near_end = len(page.lines) - place[0] < _NEAR_EDGE + self.inner_size[1]
            if following or near_start or near_end:
                self.want_page()
        self.redraw()

    def action_follow(self) -> None:
        self.action_move(0 if self.anchor_offset is None else FAR)

    def action_wrap(self) -> None:
        self._wrap, self._row, self._left = not self._wrap, 0, 0
        self.redraw()

    def action_pan(self, direction: int) -> None:
        if not self._wrap:
            self._left = max(0, self._left + direction * (self.inner_size[0] // 2))
            self.redraw()
