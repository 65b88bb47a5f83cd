"""Follows a file that may be absent, growing, truncated or replaced."""

from __future__ import annotations

import codecs
import json
import os
import sys
from collections.abc import Iterator

from gpudeck.common.files import BOM_SIZE, open_regular

BLOCK = 1 << 17
EVERYTHING = sys.maxsize  # as a limit on the bytes to read
_MARK = 32  # bytes kept to notice a rewrite
_CATCH_UP = 16 << 20  # a larger backlog is jumped over


class Tail:
    """Hands out each byte of a file once. It holds no descriptor between calls."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.offset = 0
        self._size = 0
        self._seen: tuple[int, int, int] | None = None
        self._mark = b""  # the bytes before `offset`, which show a rewrite of any length

    @property
    def backlog(self) -> int:
        """The number of bytes that had not been handed out at the last `refresh`."""
        return self._size - self.offset

    @property
    def incomplete(self) -> bool:
        """Whether some of the file has not been handed out."""
        return self.backlog > 0

    def refresh(self) -> bool:
        """Look at the file again. Return True if it was rewritten, and so starts over."""
        try:
            status = os.stat(self.path)
        except OSError:
            self._size = self.offset
            return False
        seen, self._seen = self._seen, (status.st_ino, status.st_size, status.st_mtime_ns)
        self._size = status.st_size
        if seen == self._seen or self._before_offset() == self._mark:
            return False
        self.offset, self._mark = 0, b""
        return True

    def skip(self, count: int) -> None:
        self.offset += count
        self._mark = self._before_offset()

    def blocks(self, limit: int) -> Iterator[bytes]:
        """Yield up to `limit` bytes of the backlog. `offset` is past each as it is yielded."""
        end = self.offset + min(limit, self.backlog)
        if self.offset >= end:
            return
        try:
            with open_regular(self.path) as file:
                file.seek(self.offset)
                while block := file.read(min(BLOCK, end - self.offset)):
                    self.offset += len(block)
                    self._mark = (self._mark + block[-_MARK:])[-_MARK:]
                    yield block
        except OSError:
            pass
        if self.offset < end:  # it shrank or cannot be read, so there is nothing to wait for
            self._size = self.offset

    def _before_offset(self) -> bytes:
        count = min(_MARK, self.offset)
        if not count:
            return b""
        try:
            with open_regular(self.path) as file:
                file.seek(self.offset - count)
                return file.read(count)
        except OSError:
            return b""


class TextTail(Tail):
    """Hands out a UTF-8 or UTF-16 file as UTF-8, so that its readers can search the bytes."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.text_offset = 0  # as `offset`, but in the UTF-8
        self._decoder: codecs.IncrementalDecoder | None = None

    def refresh(self) -> bool:
        if rewritten := super().refresh():
            self.text_offset, self._decoder = 0, None
        return rewritten

    def skip(self, count: int) -> None:
        super().skip(count)
        self.text_offset += count

    def blocks(self, limit: int) -> Iterator[bytes]:
        for block in super().blocks(limit):
            if self.offset == len(block):
                codec = json.detect_encoding(block[:BOM_SIZE])
                if not codec.startswith("utf-8"):
                    self._decoder = codecs.getincrementaldecoder(codec)("replace")
            if text := self._decoder.decode(block).encode() if self._decoder else block:
                self.text_offset += len(text)
                yield text


class LineTail(TextTail):
    """Hands out whole lines, and drops those longer than `longest`."""

    def __init__(self, path: str, *, longest: int = 1 << 20) -> None:
        super().__init__(path)
        self._longest = longest
        self._partial: bytes | None = b""  # None inside a line that is being dropped
        self._first_gap: int | None = None  # where it first jumped ahead
        self._after_return = False  # the last block ended in a carriage return

    @property
    def incomplete(self) -> bool:
        return self._first_gap is not None or super().incomplete

    def refresh(self) -> bool:
        if rewritten := super().refresh():
            self._partial, self._first_gap, self._after_return = b"", None, False
        return rewritten

    def skip(self, count: int) -> None:
        super().skip(count)
        self._partial = b"" if self._mark[-1:] in (b"", b"\n") else None
        self._after_return = False

    def lines(self, limit: int, *, final: bool = False) -> Iterator[bytes]:
        """Yield the new whole lines in up to `limit` bytes, without their line ends.

        With `final`, the file is complete, so its last line needs no line end.
        """
        for block in self.blocks(limit):
            text = block.removeprefix(b"\n") if self._after_return else block
            self._after_return = block.endswith(b"\r")
            *whole, rest = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
            if whole:
                if self._partial is not None:
                    yield self._partial + whole[0]
                yield from whole[1:]
                self._partial = b""
            if self._partial is not None:
                fits = len(self._partial) + len(rest) <= self._longest
                self._partial = self._partial + rest if fits else None
        if final and self._partial and not self.backlog:
            last, self._partial = self._partial, b""
            yield last

    def newest_lines(self, limit: int, *, final: bool = False) -> Iterator[bytes]:
        """Yield lines as `lines` does, but jump ahead when too far behind ever to catch up.

        A limit of `EVERYTHING` goes back for what was jumped over.
        """
        if limit == EVERYTHING and self._first_gap is not None:
            self.skip(self._first_gap - self.offset)
            self._first_gap = None
        elif limit and self.backlog > (limit if final else max(limit, _CATCH_UP)):
            if self._first_gap is None:
                self._first_gap = self.offset - len(self._partial or b"")
            self.skip(self.backlog - limit)
        return self.lines(limit, final=final)


class ByteBudget:
    """Limits how many bytes a reader may parse: a steady rate, and a reserve for bursts."""

    def __init__(self, *, rate: int, reserve: int) -> None:
        self._rate, self._reserve = rate, reserve
        self._left = float(reserve)
        self._at: float | None = None

    def at(self, now: float) -> int:
        """Return how many bytes may be parsed now."""
        if self._at is not None:
            self._left = min(self._reserve, self._left + max(0.0, now - self._at) * self._rate)
        self._at = now
        return max(0, int(self._left))

    def spend(self, count: float) -> None:
        self._left -= count
