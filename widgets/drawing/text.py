"""Measures, cuts and joins lines, which are lists of (text, ink). An ink names a style.

Nothing here is parsed as markup, and no control character gets through.
"""

from __future__ import annotations

import math
import re
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.style import Style

Ink = str | Style  # roles of the palette, such as "error bold", or a log's own style
Span = tuple[str, Ink]
Line = list[Span]

UNKNOWN = "–"
ESCAPE = (
    r"\x1b\[[0-?]*[ -/]*[@-~]?"  # colours and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"  # titles, links, the clipboard
    r"|\x1b[ -/]*[0-~]?"
)
_CONTROL = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_UNSAFE = re.compile(f"{ESCAPE}|{_CONTROL}")
# Terminals disagree on the width of an emoji with a selector, a joiner or a skin tone, and on that
# of the symbols that Unicode 16 widened. One cell's difference shifts the rest of the row.
_MODIFIER = re.compile("[\u200d\ufe0e\ufe0f\U0001f3fb-\U0001f3ff]")
_WIDENED = re.compile("[\u2630-\u2637\u268a-\u268f\u4dc0-\u4dff\U0001d300-\U0001d376]")
_NO_WIDTH = "\u034f"


def clean(text: str) -> str:
    """Return the text on one line, with nothing that a terminal would obey or measure otherwise."""
    return _of_known_width(without_controls(text), "")


def _of_known_width(text: str, for_a_modifier: str) -> str:
    if text.isascii():
        return text
    text = _WIDENED.sub("\ufffd", _MODIFIER.sub(for_a_modifier, text))
    if text.isprintable():
        return text
    # What is newer than Python's tables is likely newer than the terminal's, and tmux drops it.
    return "".join("\ufffd" if unicodedata.category(each) == "Cn" else each for each in text)


def without_controls(text: str) -> str:
    """Return the text on one line, without anything that a terminal would obey."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: " " if match[0] in "\t\n" else "", text)


def clean_for_clipboard(text: str) -> str:
    """Remove what a terminal would obey, but keep tabs and line breaks."""
    return _UNSAFE.sub(lambda match: match[0] if match[0] in ("\t", "\n") else "", text)


def with_control_symbols(text: str) -> str:
    """Put one symbol, like ␛, in the place of each character that a terminal would obey.

    Each character keeps its index, and the text has the same width on every terminal.
    """
    text = re.sub(_CONTROL, lambda m: chr(0x2400 + ord(m[0])) if m[0] < " " else "\ufffd", text)
    return _of_known_width(text, _NO_WIDTH)


def width_of(line: Iterable[Span]) -> int:
    return sum(cell_len(clean(text)) for text, _ in line)


def plain(line: Iterable[Span]) -> str:
    return "".join(clean(text) for text, _ in line)


def fit(line: Iterable[Span], width: int) -> Line:
    """Make a line exactly `width` cells wide, by padding it or cutting it with an ellipsis."""
    return _fit(tuple(line), width).copy()


@lru_cache(1024)  # most of what is drawn is as it was a moment ago
def _fit(line: tuple[Span, ...], width: int) -> Line:
    fitted: Line = []
    room = width
    for text, ink in line:
        text = clean(text)
        size = cell_len(text)
        if size > room:
            if room:
                return [*fitted, (set_cell_size(text, room - 1) + "…", ink)] if room > 0 else []
            if text.isspace() or not fitted:
                continue
            last, ink = fitted.pop()
            return [*fitted, (set_cell_size(last, cell_len(last) - 1) + "…", ink)]
        if size:
            fitted.append((text, ink))
            room -= size
    return [*fitted, (" " * room, "")] if room > 0 else fitted


def clip(line: Line, width: int) -> Line:
    """Cut a line to at most `width` cells."""
    return line if width_of(line) <= width else fit(line, width)


def ending(text: str, width: int) -> str:
    """Cut a text at its start to at most `width` cells, as the end of a path says the most."""
    text, width = clean(text), max(2, width)
    extra = cell_len(text) - width
    return text if extra <= 0 else "…" + plain(skip([(text, "")], extra + 1))


def right(line: Line, width: int) -> Line:
    """Align a line to the right of `width` cells."""
    return fit([(" " * (width - width_of(line)), ""), *line], width)


def spread(left: Line, end: Line, width: int) -> Line:
    """Put `end` at the right edge, after as much of `left` as then fits."""
    end = clip(end, width)
    room = width - width_of(end)
    return [*fit(left, room - 1), (" ", ""), *end] if end and room else fit(end or left, width)


def join(parts: Iterable[Line], gap: str = "  ") -> Line:
    """Put the parts that are not empty in a row."""
    return [span for part in parts if part for span in ((gap, "faint"), *part)][1:]


def as_many_as_fit(parts: Sequence[Line], width: int, gap: str = "  ") -> Line:
    """Put whole parts in a row, and drop those at the end that do not fit."""
    for count in range(len(parts), 1, -1):
        if width_of(line := join(parts[:count], gap)) <= width:
            return line
    return join(parts[:1], gap)


def inked(line: Line, roles: str) -> Line:
    """Add roles to every span whose ink is made of roles."""
    return [(text, f"{ink} {roles}" if isinstance(ink, str) else ink) for text, ink in line]


def merged(cells: Iterable[Span]) -> Line:
    """Join neighbouring spans that have the same ink."""
    runs = groupby(cells, key=lambda cell: cell[1])
    return [("".join(text for text, _ in run), ink) for ink, run in runs]


def skip(line: Line, cells: int) -> Line:
    """Return the line without its first cells."""
    rest: Line = []
    for text, ink in line:
        if cells > 0:
            text = clean(text)
            size = cell_len(text)
            text = text[len(set_cell_size(text, cells)) :] if size > cells else ""
            cells -= size
        rest.append((text, ink))
    return rest


def fold(line: Line, width: int) -> list[Line]:
    """Break a line at the edge, as a terminal does."""
    rows: list[Line] = [[]]
    room = width
    for text, ink in line:
        text = clean(text)
        while cell_len(head := text[: room + 1]) > room:
            while cell_len(head) > room:
                head = head[:-1]
            if not head and room == width:  # a wide character in a single column
                head = text[0]
            rows[-1].append((head, ink))
            rows.append([])
            text, room = text[len(head) :], width
        rows[-1].append((text, ink))
        room = max(0, room - cell_len(text))
    return rows


def paragraph(text: str, width: int, ink: Ink = "") -> list[Line]:
    """Break prose into lines between words."""
    width = max(2, width)
    return [[(row, ink)] for part in text.split("\n") for row in _rows(clean(part), width)]


def _rows(text: str, width: int) -> Iterator[str]:
    row = ""
    for word in re.findall(r"\s*\S+", text):
        if row and cell_len(row + word) > width:
            yield row
            row, word = "", word.lstrip()
        *full, row = chop_cells(row + word, width)
        yield from full
    yield row


def centred(lines: Sequence[Line], width: int, height: int) -> list[Line]:
    above: list[Line] = [[]] * ((height - len(lines)) // 2)
    return above + [[(" " * ((width - width_of(line)) // 2), ""), *line] for line in lines]


def notice(text: str, width: int, height: int) -> list[Line]:
    """Draw the message of an empty panel, muted and centred."""
    return centred(paragraph(text, min(width, 64), "muted"), width, height)


def format_metric(value: float | None, digits: int = 4) -> str:
    """Format a metric in few characters: `1.912`, `0.0021`, `3e-6`."""
    if value is None:
        return UNKNOWN
    if math.isnan(value):
        return "NaN"
    if 10**digits <= abs(value) < 1e7:
        return f"{value:.0f}"
    small = 0 < abs(value) < 1e-3
    text = f"{value:.{digits - 2}e}" if small else f"{value:.{digits}g}"
    return re.sub(r"(?:\.0*|(\.\d*[1-9])0*)?e\+?(-?)0?", r"\1e\2", text)


def format_clock(moment: float, now: float) -> str:
    """Format a time as `14:05` if it is today, and else as `Mar 02 14:05`."""
    then = time.localtime(moment)
    return time.strftime("%H:%M" if then[:3] == time.localtime(now)[:3] else "%b %d %H:%M", then)
