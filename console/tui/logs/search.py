"""Finds text, or a numbered line, in a log of any size."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from gpudeck.console.tui.logs.emulator import Emulator
from gpudeck.console.tui.logs.file import CHUNK, LONGEST_LINE, LogLines
from gpudeck.widgets.log.page import search_pattern

_COLOURS = rb"(?:\x1b\[[\d;]*m)*"


def find(
    file: LogLines, text: str, start: int, *, backwards: bool, abandoned: Callable[[], bool]
) -> int | None:
    """Return the start of the nearest line that shows the text, or None.

    It looks before `start` if `backwards`, and else at or after it, and goes round the end of the
    file.
    """
    halves = [(start, file.size), (0, start)]
    for low, high in reversed(halves) if backwards else halves:
        for line in _Search(file, text, backwards, abandoned).lines(low, high):
            return line
    return None


def offset_of_line(file: LogLines, number: int) -> int | None:
    """Return the offset at which a line starts. Lines count from 1."""
    to_pass = number - 1
    for start in range(0, file.size, CHUNK):
        chunk = file.read(start, start + CHUNK)
        if (count := chunk.count(b"\n")) >= to_pass:
            return start + len(chunk) - len(chunk.split(b"\n", to_pass)[-1])
        to_pass -= count
    return None


class _Search:
    """Scans raw bytes for candidates, then checks each against what its line shows."""

    def __init__(
        self, file: LogLines, text: str, backwards: bool, abandoned: Callable[[], bool]
    ) -> None:
        self._file, self._backwards, self._abandoned = file, backwards, abandoned
        self._shown = search_pattern(text)
        self._any_case = bool(self._shown.flags & re.IGNORECASE)
        letters = [self._letter(letter) for letter in text]
        self._plain = re.compile(b"".join(letters))
        self._coloured = re.compile(_COLOURS.join(letters))
        self._overlap = 32 * len(text)

    def _letter(self, letter: str) -> bytes:
        """Return the pattern for one letter.

        Chunks are lowered as bytes, which leaves capitals outside ASCII as they are.
        """
        if self._any_case and not letter.isascii():
            return f"(?:{re.escape(letter)}|{re.escape(letter.upper())})".encode(errors="replace")
        return re.escape(letter).encode(errors="replace")

    def lines(self, low: int, high: int) -> Iterator[int]:
        checked = range(0)
        for offset in self._candidates(low, high):
            if offset in checked:
                continue
            checked = range(self._file.line_start(offset), self._file.line_end(offset))
            screen = Emulator()
            screen.feed(checked.start, self._file.content(checked.start, checked.stop))
            if len(checked) > LONGEST_LINE or self._shown.search(screen.lines[0].text):
                yield checked.start

    def _candidates(self, low: int, high: int) -> Iterator[int]:
        order = -1 if self._backwards else 1
        for start in range(low, high, CHUNK)[::order]:
            if self._abandoned():
                return
            chunk = self._file.read(start, min(high, start + CHUNK + self._overlap))
            pattern = self._coloured if b"\x1b" in chunk else self._plain
            matches = pattern.finditer(chunk.lower() if self._any_case else chunk)
            yield from [start + match.start() for match in matches][::order]
