"""Prints a report so that it fits its terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len, chop_cells

from gpudeck.common.compressed_list import CompressedList
from gpudeck.console.cli import output
from gpudeck.console.cli.tables.cells import cell_text, tell_rows_apart
from gpudeck.engine.model.report import Column

_WIDEST = 32  # cells, of a parameter or a title
_GAP = 2
_NUMBER = Column("row", lambda row: None)  # ties together the parts of a table that has no ids


def print_report(columns: Sequence[Column], rows: Sequence[Any], *, wide: bool) -> None:
    """Print a table, with two lines of titles to keep its columns narrow.

    If it is too wide, notes go under their rows, and details and needless labels are left out
    unless `wide`. What still does not fit goes on in another table below, with the results first.
    """
    given = os.environ.get("COLUMNS", "")
    room = (int(given) if given.isdecimal() else 0) or output.terminal_width() or sys.maxsize
    table = _Table(columns, rows, room)
    notes = [column for column in columns if column.role == "note"]
    if table.fits(columns):
        table.print(columns)
        return
    shown = [column for column in columns if column not in notes]
    hidden = []
    for column in () if wide else _spare(shown, rows):
        if not table.fits(shown):
            shown.remove(column)
            hidden += [column.title] * (column.role != "label")
    for place, block in enumerate(table.blocks(shown)):
        print(end="\n" if place else "")
        table.print(block, () if place else notes)
    if hidden:
        sys.stdout.flush()
        output.say("\n".join(_wrapped(f"--wide adds {', '.join(reversed(hidden))}.", room - 9)))


def _spare(columns: Sequence[Column], rows: Sequence[Any]) -> Iterator[Column]:
    """Yield the columns that a narrow table can do without, the least useful first."""
    yield from (column for column in reversed(columns) if column.role == "detail")
    params = [column for column in columns if column.role == "param"]
    for column in reversed(columns):
        if column.role == "label" and column.title == "state":
            yield from [column] * all(row.state == "done" for row in rows)
        elif column.role == "label" and column.title in ("name", "group"):
            yield from [column] * tell_rows_apart(params, rows)


class _Table:
    """Holds the text of every cell, and prints any choice of the columns."""

    def __init__(self, columns: Sequence[Column], rows: Sequence[Any], room: int) -> None:
        self._room, self._columns = room, [_NUMBER, *columns]
        self._titles = {column: self._title(column) for column in self._columns}
        self._widths = {
            column: max(map(cell_len, self._titles[column])) for column in self._columns
        }
        self._rows = CompressedList[list[str]]()
        widths = list(self._widths.values())
        for place, row in enumerate(rows, 1):
            texts = [str(place), *(self._text(column, row) for column in columns)]
            widths = [max(w, cell_len(t)) for w, t in zip(widths, texts, strict=True)]
            self._rows.append(texts)
        self._widths = dict(zip(self._columns, widths, strict=True))

    def _title(self, column: Column) -> tuple[str, str]:
        first, _, rest = output.printable(column.title).partition(" ")
        most = self._room // 2
        return (
            (_shortened(first, most), _shortened(rest, most))
            if rest
            else ("", _shortened(first, most))
        )

    def _text(self, column: Column, row: Any) -> str:
        text = cell_text(column, row)
        if column.role == "note" or column.unit != "param":
            return text
        most = self._room // 2 if column.title == "name" else min(_WIDEST, self._room // 2)
        return _shortened(text, most)

    def fits(self, columns: Sequence[Column]) -> bool:
        return sum(self._widths[column] + _GAP for column in columns) - _GAP <= self._room

    def blocks(self, columns: Sequence[Column]) -> list[Sequence[Column]]:
        """Split the columns into tables that fit, each of which starts with the rows' ids."""
        if self.fits(columns):
            return [columns]
        key = next((c for c in columns if (c.role, c.title) == ("label", "id")), _NUMBER)
        ranked = any(column.role == "best" for column in columns)
        order = ("count", "best", "score", *(("param", "final") if ranked else ("final", "param")))

        def urgency(column: Column) -> int:
            if column.title == "state" or (column.role == "final" and "test" in column.title):
                return 0
            return order.index(column.role) if column.role in order else len(order)

        blocks: list[list[Column]] = []
        for column in sorted((each for each in columns if each is not key), key=urgency):
            if not (blocks and self.fits([*blocks[-1], column])):
                blocks.append([key])
            blocks[-1].append(column)
        return [[key, *sorted(block[1:], key=columns.index)] for block in blocks]

    def print(self, columns: Sequence[Column], under: Sequence[Column] = ()) -> None:
        """Print these columns, and the text of those in `under` below each row."""
        places = [self._columns.index(column) for column in columns]
        widths = [self._widths[column] for column in columns]

        def line(cells: Sequence[tuple[str, str | None]]) -> None:
            padded = (
                output.styled(text, style) + " " * (width - cell_len(text))
                for (text, style), width in zip(cells, widths, strict=True)
            )
            print((" " * _GAP).join(padded).rstrip())

        for at in (0, 1):
            if any(titles := [self._titles[column][at] for column in columns]):
                line([(title, "bold") for title in titles])
        styles = [output.STATE_STYLES if column.title == "state" else {} for column in columns]
        notes = [self._columns.index(column) for column in under]
        for texts in self._rows:
            line([(texts[at], by.get(texts[at])) for at, by in zip(places, styles, strict=True)])
            for part in (part for at in notes for part in _wrapped(texts[at], self._room - 4)):
                print("    " + output.styled(part, "yellow"))


def _shortened(text: str, most: int) -> str:
    """Cut long text from the front, as the end of a path says the most."""
    if cell_len(text) <= most:
        return text
    return "..." + chop_cells(text[::-1], max(2, most - 3))[0][::-1]


def _wrapped(text: str, room: int) -> list[str]:
    lines: list[str] = []
    for word in (part for each in text.split() for part in chop_cells(each, max(2, room))):
        if lines and cell_len(lines[-1]) + 1 + cell_len(word) <= room:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines
