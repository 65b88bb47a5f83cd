"""Makes pages of a log: at its end as it grows, or around any offset."""

from __future__ import annotations

import re
from itertools import islice

from gpudeck.console.tui.logs.emulator import Emulator
from gpudeck.console.tui.logs.file import CHUNK, LogLines
from gpudeck.widgets.log.page import LogPage

TAIL = 160  # lines: the tallest screen, and a screen to scroll into
AROUND = 300  # lines each way
_MOST_FILE_LINES = 50_000  # behind one page; redraws can turn thousands of them into one
_CURSOR_UP = re.compile(rb"\x1b\[(\d{0,4})[AF]")


class Pager:
    """Turns the lines of one log file into pages."""

    def __init__(self, file: LogLines) -> None:
        self.file = file
        self._tail: Emulator | None = None
        self._fed = 0  # the tail holds every whole line before this offset

    def refresh(self) -> bool:
        """Look at the file again, and return whether it has changed."""
        size = self.file.size
        if not self.file.refresh():
            self._tail = None
            return True
        return size != self.file.size

    def tail(self) -> LogPage:
        """Return the last page.

        It goes on from the last call, unless so much has come that most would scroll past.
        """
        size = self.file.size
        last = self.file.line_start(size)
        if self._tail is None or not 0 <= last - self._fed <= CHUNK // 8:
            self._tail, self._fed = Emulator(), self._back_from(last, TAIL)
        for start, end, data in self.file.lines_from(self._fed):
            if start >= last:
                break
            self._tail.feed(start, data)
            self._fed = end + 1
        self._tail.keep_last(TAIL)
        screen = self._tail.copy()  # the unfinished line will be read again
        if last < size:
            screen.feed(last, self.file.content(last, size))
        return self._page(screen, size)

    def around(self, offset: int) -> LogPage:
        """Return the page that has this offset in its middle."""
        middle = self.file.line_start(min(offset, self.file.size))
        screen, reached, wanted = Emulator(), middle, None
        lines = self.file.lines_from(self._back_from(middle, AROUND))
        for start, end, data in islice(lines, 2 * _MOST_FILE_LINES):
            if wanted is None and start >= middle:
                wanted = len(screen.lines) + AROUND
            screen.feed(start, data)
            reached = min(end + 1, self.file.size)
            if wanted is not None and len(screen.lines) > wanted:
                break
        return self._page(screen, reached)

    def _back_from(self, start: int, rows: int) -> int:
        """Return the offset from which the file's lines, up to `start`, fill this many rows."""
        for earlier, data in islice(self.file.lines_before(start), _MOST_FILE_LINES):
            start = earlier
            rows -= 1 - sum(int(count or 1) for count in _CURSOR_UP.findall(data))
            if rows <= 0:
                break
        return start

    def _page(self, screen: Emulator, end: int) -> LogPage:
        lines = screen.lines
        while len(lines) > 1 and not lines[-1].text.strip():  # such as a bar that was wiped
            lines.pop()
        note = None if lines else "Nothing has been printed yet."
        return LogPage(tuple(lines), lines[0].offset if lines else 0, end, self.file.size, note)
