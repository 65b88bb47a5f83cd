"""Reads tables as programs and spreadsheets save them: their header, rows and numbers."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from gpudeck.common.errors import UserError

# Says whether a table with these column names can be used.
Usable = Callable[[list[str]], bool]

_SEPARATORS = ",;\t|"
_NUMBER_WITH_MARK = re.compile(r"[-+]?(?:\d+[,.]\d*|[,.]\d+)(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,.'\s]\d{3})+([,.]\d+)?")
_FIX = "Save the numbers like 1000.5."


class Header(NamedTuple):
    """A table's column names, and how its rows are written."""

    names: list[str]
    line: int = 0  # counted from 1
    separator: str = ","
    padded: bool = False  # a space follows each separator, and is no part of the cell


def find_header(lines: Iterable[str], usable: Usable, usual: str = ",") -> Header | None:
    """Return the first line whose cells are usable names. Titles may stand above it.

    A line's most frequent separator is tried first. `usual` wins a tie, and serves for one column.
    """
    for number, line in enumerate(lines, 1):
        if not line.strip(",;\t \n"):
            continue
        present = [each for each in dict.fromkeys(usual + _SEPARATORS) if each in line]
        for separator in sorted(present, key=line.count, reverse=True) or [usual]:
            if usable(names := split_line(line, separator)):
                return Header(names, number, separator, padded=f"{separator} " in line)
    return None


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of a row that takes one line, or none if it cannot be parsed."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def rows_below(header: Header, lines: Iterable[str], path: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line number and cells, without empty rows and repeats of the header.

    `lines` are those below the header. A quoted cell may take several of them.
    """
    reader = csv.reader(
        lines, delimiter=header.separator, strict=True, skipinitialspace=header.padded
    )
    start = header.line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells) and cells != header.names:
                yield start, cells
            start = header.line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{path}:{start}: {error}. Close the quotes, and write a quote inside them as "".'
        ) from None


class DecimalMarks:
    """Learns from a table's own numbers whether its decimal mark is a point or a comma.

    `1,234` can mean two things, and so can `1.234` among semicolons. Such a cell is read only
    once another, such as `0,5`, has shown the mark.
    """

    def __init__(self, separator: str) -> None:
        self._may_group = ",." if separator == ";" else ","
        self._shown: dict[str, str] = {}  # by mark, the first cell that shows it to be decimal
        self._ambiguous: dict[str, str] = {}  # by mark, the message about the first such cell
        self._problem: str | None = None

    @property
    def problem(self) -> str | None:
        """Why some of the numbers so far cannot be trusted."""
        return self._problem or next(iter(self._ambiguous.values()), None)

    def with_point(self, cell: str, line: int, *, whole: bool = False) -> str | None:
        """Return the cell with a decimal point, or None if its value is in doubt.

        `whole` says that the column holds whole numbers, where `2,000` is hardly 2.
        """
        mark = "," if "," in cell else "."
        grouped = _GROUPED.fullmatch(cell)
        has_one_mark = _NUMBER_WITH_MARK.fullmatch(cell)
        place = f"'{cell}' on line {line}"
        if grouped and (not has_one_mark or (whole and mark in self._may_group)):
            self._problem = self._problem or f"{place} may have a thousands separator. {_FIX}"
            return None
        if not has_one_mark:
            return cell
        if other := self._shown.get("." if mark == "," else ","):
            conflict = f"{other} and {place} have different decimal marks. {_FIX}"
            self._problem = self._problem or conflict
            return None if grouped and mark not in self._shown else cell.replace(",", ".")
        if grouped and mark in self._may_group and mark not in self._shown:
            fraction, thousands = float(cell.replace(",", ".")), cell.replace(mark, "")
            self._ambiguous.setdefault(
                mark,
                f"{place} may mean {fraction:g} or {thousands}, and no other number shows which. "
                "Save the table with commas between cells, and numbers like 1000.5.",
            )
            return None
        self._shown.setdefault(mark, place)
        return cell.replace(",", ".")

    def settle(self) -> bool:
        """Return True if cells that were in doubt can now be read, and forget that doubt."""
        settled = self._ambiguous.keys() & self._shown.keys()
        for mark in settled:
            del self._ambiguous[mark]
        return bool(settled)
