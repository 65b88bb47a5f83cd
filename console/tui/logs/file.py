"""Walks a file's lines from any offset, in either direction, in bounded memory."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from gpudeck.common.units import format_size

CHUNK = 1 << 18
LONGEST_LINE = 1 << 14  # bytes of one line that are read to be shown


class LogFile:
    """Reads a log's lines by offset, with its secrets masked.

    A line is a range of bytes without its newline. Call `refresh` before each walk.
    """

    def __init__(self, path: str, secrets: Sequence[str] = ()) -> None:
        self.path = path
        self._secrets = [os.fsencode(secret) for secret in secrets]
        self.size = 0
        self._descriptor: int | None = None
        self._identity: tuple[int, int] | None = None
        self._ending = b""
        self._unbroken: dict[int, int] = {}  # start to end of long stretches with no newline

    def refresh(self) -> bool:
        """Take in what was appended. Return False if the file was cut or replaced.

        It is opened anew, as NFS shows another host's writes promptly only after an open.
        """
        self.close()
        self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(self._descriptor)
        identity = (status.st_dev, status.st_ino)
        same = identity == self._identity and self._last_bytes() == self._ending
        if not same:
            self._unbroken.clear()
        self._identity, self.size = identity, status.st_size
        self._ending = self._last_bytes()
        return same

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _last_bytes(self) -> bytes:
        return self.read(max(0, self.size - 64), self.size)

    def read(self, start: int, end: int) -> bytes:
        """Read a range of bytes, with a star for each byte of a secret so that offsets hold."""
        assert self._descriptor is not None
        margin = max(map(len, self._secrets), default=0)
        before = min(start, margin)
        data = os.pread(self._descriptor, before + end - start + margin, start - before)
        for secret in self._secrets:
            data = data.replace(secret, re.sub(rb"[^\n]", b"*", secret))
        return data[before : before + end - start]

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
