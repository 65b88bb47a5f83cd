"""Prints data to stdout and messages to stderr, with nothing in them that a terminal obeys.

Rich would double the time of `gpudeck ls`, which people call in loops.
"""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import chain

from gpudeck.common import strict_json
from gpudeck.common.units import format_duration
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.run import Progress

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}
STATE_STYLES = {
    "running": "cyan",
    "paused": "yellow",
    "held": "yellow",
    "blocked": "red",
    "done": "green",
    "failed": "red",
    "lost": "red",
    "cancelled": "dim",
    "pruned": "dim",
}

_LEAST_ROOM = 20  # rather than cut the last column to less, the line wraps

Cell = str | tuple[str, str | None]  # text, and perhaps its style


def open_deck() -> Deck:
    """Open the user's deck, with its warnings going to stderr."""
    return Deck(warn=say)


def say(message: str) -> None:
    """Print a message to stderr. A closed pipe changes neither the work nor the exit code."""
    try:
        print("gpudeck:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def print_json(value: object) -> None:
    print(strict_json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_json_list(items: Iterable[object]) -> None:
    """Print what `print_json` would for a list, holding one item at a time."""
    indent = 2 if sys.stdout.isatty() else None
    end = "\n]" if indent else "]"
    before = "["
    for item in items:
        sys.stdout.write(before + strict_json.dumps([item], indent=indent)[1 : -len(end)])
        before = "," if indent else ", "
    print("[]" if before == "[" else end)


def printable(text: str) -> str:
    """Replace each character that cannot be printed with its backslash escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def styled(text: str, style: str | None) -> str:
    """Colour the text, if stdout is a terminal that wants colour."""
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if not (style and text and wanted and os.environ.get("TERM") != "dumb"):
        return text
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m"


def terminal_width() -> int | None:
    """Return the width of the terminal, or None if stdout is not one."""
    return (os.get_terminal_size().columns or None) if sys.stdout.isatty() else None


def print_table(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
    """Print rows in aligned columns, and leave out the empty columns.

    On a terminal, the last column under a header is cut to fit. If it is a NOTE, it first moves
    left into its row's empty cells.
    """
    titles: list[Cell] = [(title, "bold") for title in header]
    sizes, filled = [0] * len(header), set()
    for entry in rows:
        for i, (text, _) in enumerate(map(_cell, entry[: len(header)])):
            if text:
                filled.add(i)
                sizes[i] = max(sizes[i], _width(text))
    kept = sorted(filled)
    widths = {i: max(sizes[i], _width(printable(header[i]))) for i in kept}
    longest = widths.pop(kept[-1]) if kept else 0
    columns = terminal_width() if any(header) else None
    start = sum(widths.values()) + 2 * len(widths)
    is_note = bool(kept) and header[kept[-1]] == "NOTE"
    for entry in chain([titles] if any(header) or not rows else [], rows):
        row = [_cell(cell) for cell in entry]
        cells = [styled(*row[i]) + " " * (width - _width(row[i][0])) for i, width in widths.items()]
        text, style = row[kept[-1]] if kept else ("", None)
        if columns and start + longest > columns:
            room = columns - start
            while is_note and room < 2 * _LEAST_ROOM and cells and not cells[-1].strip():
                room += len(cells.pop()) + 2
            room = max(room, _LEAST_ROOM)
            text = text if len(text) <= room else text[: room - 3] + "..."
        sys.stdout.write("  ".join([*cells, styled(text, style)]).rstrip() + "\n")


def number(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"


def progress_text(progress: Progress | None, *, running: bool) -> str:
    """Describe progress in a few words, like `1000/2554, 31m left`."""
    if progress is None or progress.step is None:
        return (progress.stage or "") if progress and running else ""
    text = f"{progress.step}/{progress.total}" if progress.total else str(progress.step)
    return f"{text}, {format_duration(progress.eta)} left" if running and progress.eta else text


def _cell(cell: Cell) -> tuple[str, str | None]:
    return (printable(cell), None) if isinstance(cell, str) else (printable(cell[0]), cell[1])


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def csv_cell(value: object) -> object:
    """Prepare a value for CSV.

    Text that a spreadsheet would run as a formula gets a leading quote.
    """
    if isinstance(value, str):  # in many countries, a semicolon starts a new cell too
        return re.sub(r'(^|;)(?=[\s"]*[-=+@])', r"\1'", value)
    return json.dumps(value) if isinstance(value, float) else value
