"""Emulates as much of a terminal as progress bars and colours need, and drops other escapes."""

from __future__ import annotations

import re
from functools import lru_cache

from rich.ansi import AnsiDecoder
from rich.style import Style

from gpudeck.widgets.drawing.text import ESCAPE, without_controls
from gpudeck.widgets.log.page import LogLine

_TOKEN = re.compile(f"({ESCAPE}|[\r\b\t])")
_COMMAND = re.compile(r"\x1b\[([\d;:]{0,64})([A-GJKm])")
_WIDEST = 1024  # columns that an escape may move to
# Redraws that a later one, with no escape between them, is about to cover.
_REDRAWS = re.compile(r"\r(?:[^\r\x1b\b\t]*\r){2,}")


class Emulator:
    """Takes a file's lines in order, and holds the lines that a terminal would then show."""

    def __init__(self) -> None:
        self.lines: list[LogLine] = []
        self._y = -1
        self._x = 0
        self._style: Style | None = None

    def copy(self) -> Emulator:
        twin = Emulator()
        twin.lines, twin._y, twin._style = self.lines.copy(), self._y, self._style
        return twin

    def keep_last(self, count: int) -> None:
        if (extra := len(self.lines) - count) > 0:
            del self.lines[:extra]
            self._y = max(-1, self._y - extra)

    def feed(self, offset: int, data: bytes) -> None:
        """Take one line of the file, without its newline."""
        self._y, self._x = self._y + 1, 0
        if self._y == len(self.lines):
            self.lines.append(LogLine(offset))
        text = _REDRAWS.sub(_overlay, data.decode(errors="replace"))
        for place, token in enumerate(_TOKEN.split(text)):
            if place % 2 == 0:
                self._write(without_controls(token))
            elif token == "\r":
                self._x = 0
            elif token == "\b":
                self._x = max(0, self._x - 1)
            elif token == "\t":
                self._x += 8 - self._x % 8
            elif command := _COMMAND.fullmatch(token):
                self._apply_escape(*command.groups())

    def _write(self, new: str) -> None:
        if not new:
            return
        offset, text, styles = self.lines[self._y]
        start, end = self._x, self._x + len(new)
        if styles or self._style:
            styles += (None,) * (max(start, len(text)) - len(styles))
            styles = styles[:start] + (self._style,) * len(new) + styles[end:]
        self.lines[self._y] = LogLine(offset, text[:start].ljust(start) + new + text[end:], styles)
        self._x = end

    def _apply_escape(self, argument: str, command: str) -> None:
        if command == "m":
            self._style = _restyled(self._style, argument)
            return
        number = int(argument) if argument.isdecimal() else 0
        count = min(number or 1, _WIDEST)
        if command in "AF":
            self._y = max(0, self._y - count)
        elif command in "BE":
            self._y = min(len(self.lines) - 1, self._y + count)
        elif command in "CDG":
            moved = {"C": self._x + count, "D": self._x - count, "G": count - 1}[command]
            self._x = max(0, min(moved, max(self._x, _WIDEST)))
        elif command == "K" or number == 0:  # clearing the screen would hide the log, so: no
            self._erase(number)
            if command == "J":
                del self.lines[self._y + 1 :]
        if command in "EF":
            self._x = 0

    def _erase(self, part: int) -> None:
        """Erase part of the line: 0 is from the cursor on, 1 is up to it, and 2 is all."""
        offset, text, styles = self.lines[self._y]
        if part == 1:
            blank = min(len(text), self._x + 1)
            text, styles = " " * blank + text[blank:], styles and (None,) * blank + styles[blank:]
        else:
            kept = 0 if part else self._x
            text, styles = text[:kept], styles[:kept]
        self.lines[self._y] = LogLine(offset, text, styles)


def _overlay(redraws: re.Match[str]) -> str:
    """Collapse a series of redraws into the one line that they leave on the screen."""
    shown = ""
    for text in reversed(redraws[0].split("\r")):
        shown += text[len(shown) :]
    return f"\r{shown}\r"


@lru_cache(1024)
def _restyled(style: Style | None, codes: str) -> Style | None:
    """Apply an escape's colour codes to a style."""
    decoder = AnsiDecoder()
    decoder.style = style or Style.null()
    decoder.decode_line(f"\x1b[{codes}m")
    new = decoder.style
    colours = [None if c is None or c.is_default else c for c in (new.color, new.bgcolor)]
    kept = ("bold", "dim", "italic", "underline", "reverse")  # not blink or conceal
    shown = Style.parse(" ".join(name for name in kept if getattr(new, name)) or "none")
    return (shown + Style.from_color(*colours)) or None
