"""Walks a log's lines from any offset, in either direction, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator

from gpudeck.common.units import format_size
from gpudeck.engine.model.log import JobLog

CHUNK = 1 << 18
LONGEST_LINE = 1 << 14  # bytes of one line that are read to be shown


class LogLines:
    """Reads a log's lines by offset, with its secrets masked.

    A line is a range of bytes without its newline. Call `refresh` before each walk.
    """

    def __init__(self, log: JobLog) -> None:
        self._log = log
        self.read, self.close = log.read, log.close
        self.size = 0
        self._unbroken: dict[int, int] = {}  # start to end of long stretches with no newline

    def refresh(self) -> bool:
        """Take in what was appended. Return False if the log was cut or replaced."""
        if not (same := self._log.refresh()):
            self._unbroken.clear()
        self.size = self._log.size
        return same

    def line_start(self, offset: int) -> int:
        """Return the start of the line that holds this offset."""
        position, step = offset, 512
        while position > 0:
            known = (start for start, end in self._unbroken.items() if start < position <= end)
            if (start := next(known, None)) is not None:
                position = start
                continue
            start = max(0, position - step)
            found = self.read(start, position).rfind(b"\n")
            position, step = start + found + 1, min(CHUNK, step * 4)
            if found >= 0:
                break
        self._remember(position, offset)
        return position

    def line_end(self, offset: int) -> int:
        """Return the offset of the next newline, or else of the file's end."""
        position, step = offset, 512
        while position < self.size:
            known = (end for start, end in self._unbroken.items() if start <= position < end)
            if (end := next(known, None)) is not None:
                position = end
                continue
            end = min(self.size, position + step)
            found = self.read(position, end).find(b"\n")
            position, step = end if found < 0 else position + found, min(CHUNK, step * 4)
            if found >= 0:
                break
        self._remember(offset, position)
        return position

    def _remember(self, start: int, end: int) -> None:
        if end - start > 4 * CHUNK:
            self._unbroken[start] = max(end, self._unbroken.get(start, 0))

    def lines_from(self, start: int) -> Iterator[tuple[int, int, bytes]]:
        """Yield the start, end and content of each line from this offset on."""
        while start < self.size:
            *whole, _ = self.read(start, min(self.size, start + LONGEST_LINE)).split(b"\n")
            for data in whole:
                yield start, start + len(data), data
                start += len(data) + 1
            if not whole:
                end = self.line_end(start)
                yield start, end, self.content(start, end)
                start = end + 1

    def lines_before(self, start: int) -> Iterator[tuple[int, bytes]]:
        """Yield the start and content of each line before the one at `start`, nearest first."""
        while start > 0:
            _, *whole = self.read(max(0, start - LONGEST_LINE), start - 1).split(b"\n")
            for data in reversed(whole):
                start -= len(data) + 1
                yield start, data
            if not whole:
                end, start = start - 1, self.line_start(start - 1)
                yield start, self.content(start, end)

    def content(self, start: int, end: int) -> bytes:
        """Read one line.

        Of a huge one, keep the last redraws if it is a bar, and else both ends.
        """
        if end - start <= LONGEST_LINE:
            return self.read(start, end)
        half = LONGEST_LINE // 2
        head, tail = self.read(start, start + half), self.read(end - half, end)
        if (redraw := tail.find(b"\r", 0, -1)) >= 0:
            return head[: head.rfind(b"\r") + 1] + tail[redraw:]
        left_out = format_size(end - start - LONGEST_LINE)
        return head + f"\x1b[0;7m … {left_out} left out … \x1b[0m".encode() + tail
