"""Describes a stretch of a log, as a terminal would have shown it."""

from __future__ import annotations

import re
from typing import NamedTuple

from rich.style import Style

from gpudeck.widgets.drawing.text import Ink, Line, merged


class LogLine(NamedTuple):
    """Holds one line of a log, with its colours."""

    offset: int  # in the file; this is what names a line, as numbers would need an index
    text: str = ""
    styles: tuple[Style | None, ...] = ()  # one for each character, or none if it is plain

    def spans(self, search: re.Pattern[str] | None = None, found: str = "warning chip") -> Line:
        """Return the line to draw, with the matches of a search in the ink `found`."""
        matches = [match.span() for match in search.finditer(self.text)] if search else []
        if not self.styles and not matches:
            return [(self.text, "")]
        inks: list[Ink] = [style or "" for style in self.styles] or [""] * len(self.text)
        for start, end in matches:
            inks[start:end] = [found] * (end - start)
        return merged(zip(self.text, inks, strict=True))


class LogPage(NamedTuple):
    """Holds the lines between two offsets of a log."""

    lines: tuple[LogLine, ...] = ()
    start: int = 0
    end: int = 0
    size: int = 0  # of the whole file
    note: str | None = None  # why there is nothing to show


def search_pattern(text: str) -> re.Pattern[str]:
    """Compile a search for plain text, which minds case only if it has a capital."""
    return re.compile(re.escape(text), re.IGNORECASE if text == text.lower() else 0)
