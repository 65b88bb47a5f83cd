"""Redraws everything in ASCII, for a terminal whose locale is not UTF-8."""

from __future__ import annotations

import unicodedata
from functools import lru_cache

from rich.cells import cell_len
from rich.segment import Segment
from textual.color import Color
from textual.filter import LineFilter

_LOOKALIKES = {
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼✓",
    "-": "─–—╌▔▃",
    "|": "│▏▎▕▊‖",
    "#": "■█┃▉▇▋▐",
    "=": "━▄▅▆▀",
    "_": "▁",
    ".": "·▂",
    ":": "□░┊",
    "%": "▨▒",
    "*": "●◆★",
    "o": "○◇",
    "x": "✗×",
    "/": "⊘",
    ">": "▸▌→",
    "<": "←",
    "v": "▾↓▼",
    "^": "↑▲",
    "~": "…",
    " ": "°",
}
_TABLE = {fancy: simple for simple, group in _LOOKALIKES.items() for fancy in group}
_UPPER_DOTS, _LOWER_DOTS = 0x1B, 0xE4


class AsciiOnly(LineFilter):
    """Replaces every character that Textual draws with one in ASCII."""

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style) for text, style, _ in segments]


def to_ascii(text: str) -> str:
    """Return ASCII text that looks similar and has the same width."""
    return text if text.isascii() else "".join(map(_replacement, text))


@lru_cache(4096)
def _replacement(character: str) -> str:
    if character in _TABLE:
        return _TABLE[character]
    if 0 <= (dots := ord(character) - 0x2800) <= 0xFF:  # braille, which plots are made of
        if dots & _UPPER_DOTS:
            return ":" if dots & _LOWER_DOTS else "'"
        return "." if dots & _LOWER_DOTS else " "
    letter = unicodedata.normalize("NFKD", character)[0]
    return (letter if letter.isascii() else "?") * cell_len(character)
