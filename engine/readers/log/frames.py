"""Cuts a log into frames: its lines, and each redraw of a line after a carriage return."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpudeck.engine.readers.tail import TextTail

LONGEST = 16 << 10  # of a longer frame, only the start is read
_FRAME = re.compile(rb"[^\r\n]+")
_SKIM_SPEEDUP = 512  # bytes searched for a word in the time that parsing one takes
_FRAME_COST = 48  # bytes parsed in the time that a frame takes, however short
_SKIMMED_PER_BLOCK = 4
_RETURN = ord("\r")


class Frame(NamedTuple):
    """A line of a log, or one redraw of it, and where it starts."""

    data: bytes
    offset: int
    redrawn: bool = False  # a carriage return ends it
    after_gap: bool = False  # what came just before it was not read


class Frames:
    """Follows a log frame by frame. Of a flood, it takes only the lines with certain words."""

    def __init__(self, path: str) -> None:
        self.spent = 0
        self._skimmed = False
        self._tail = TextTail(path)
        self._partial = b""
        self._partial_at = 0
        self._gap = False
        self._inside_line = False  # after a jump, until the next frame begins

    @property
    def unfinished(self) -> Frame | None:
        """What follows the last line ending. The newest frame of a bar always does."""
        return Frame(self._partial, self._partial_at) if self._partial else None

    @property
    def incomplete(self) -> bool:
        """Whether some of the log has not been parsed."""
        return self._skimmed or self._tail.incomplete

    def read(self, limit: int, words: tuple[bytes, ...]) -> Iterator[Frame]:
        """Yield the new frames, at about the cost of parsing `limit` bytes.

        The cost is added to `spent`. Of what it cannot afford, it yields the lines that hold
        `words`.
        """
        if self._tail.refresh():
            self._partial, self._inside_line, self._gap = b"", False, True
        if limit <= 0:
            return
        if self._tail.backlog > limit:
            yield from self._skim(self._tail.backlog - limit // 2, limit // 2, words)
        yield from self._parse(limit * 2)
        if self._tail.backlog > LONGEST:  # its lines were so short that the bytes misled
            yield from self._skim(self._tail.backlog - LONGEST, limit // 2, words)
        yield from self._parse(self.spent + 1)

    def _parse(self, until: int) -> Iterator[Frame]:
        for block in self._tail.blocks(self._tail.backlog):
            self.spent += len(block)
            yield from self._cut(block, self._tail.text_offset - len(block))
            if self.spent >= until:
                return

    def _skim(self, length: int, limit: int, words: tuple[bytes, ...]) -> Iterator[Frame]:
        self._skimmed = True
        searched = min(length, limit * _SKIM_SPEEDUP // len(words))
        self._tail.skip(length - searched)
        self._partial, self._inside_line, self._gap = b"", True, True
        for block in self._tail.blocks(searched):
            self.spent += len(block) * len(words) // _SKIM_SPEEDUP
            base = self._tail.text_offset - len(block)
            for start, end in sorted({span for word in words for span in _lines_with(word, block)}):
                self.spent += end - start + _FRAME_COST
                yield Frame(block[start:end], base + start, after_gap=True)

    def _cut(self, block: bytes, base: int) -> Iterator[Frame]:
        size = len(block)
        if self._partial and block[0] in b"\r\n":
            yield self._frame(self._partial, self._partial_at, block[0] == _RETURN)
            self._partial = b""
        inside, self._inside_line = self._inside_line, False
        for match in _FRAME.finditer(block):
            start, end = match.span()
            data, offset = match[0], base + start
            if start == 0 and inside:
                self._inside_line = end == size
                continue
            if start == 0 and self._partial:
                data, offset, self._partial = self._partial + data, self._partial_at, b""
            if end == size:
                self._partial, self._partial_at = data[:LONGEST], offset
            else:
                yield self._frame(data[:LONGEST], offset, block[end] == _RETURN)

    def _frame(self, data: bytes, offset: int, redrawn: bool) -> Frame:
        self.spent += _FRAME_COST
        gap, self._gap = self._gap, False
        return tuple.__new__(Frame, (data, offset, redrawn, gap))  # twice as quick as `Frame(…)`


def _lines_with(word: bytes, block: bytes) -> Iterator[tuple[int, int]]:
    """Yield the spans of the last few whole frames that hold a word."""
    stop = len(block)
    for _ in range(_SKIMMED_PER_BLOCK):
        if (hit := block.rfind(word, 0, stop)) < 0:
            return
        floor = max(0, hit - LONGEST)
        stop = max(block.rfind(b"\n", floor, hit), block.rfind(b"\r", floor, hit))
        if stop < 0:
            return
        match = _FRAME.match(block, stop + 1)
        if match and match.end() < min(len(block), stop + LONGEST):
            yield match.span()


def line_numbers(path: str, offsets: Iterable[int], *, within: int = 1 << 30) -> dict[int, int]:
    """Return the line, from 1, that holds each offset. Counting takes a second for each GiB."""
    wanted = sorted((offset for offset in set(offsets) if offset <= within), reverse=True)
    tail = TextTail(path)
    tail.refresh()
    found, line = {}, 1
    for block in tail.blocks(tail.backlog if wanted else 0):
        start = tail.text_offset - len(block)
        while wanted and wanted[-1] <= tail.text_offset:
            offset = wanted.pop()
            found[offset] = line + block.count(b"\n", 0, offset - start)
        if not wanted:
            break
        line += block.count(b"\n")
    return found
