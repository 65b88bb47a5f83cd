"""Reads the rows of one data file, each with its place."""

from __future__ import annotations

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from gpudeck.backends.data import text_files
from gpudeck.backends.data.arrow_rows import arrow_rows, parquet_rows
from gpudeck.backends.data.text_files import COMPRESSED, blocks_of, lines_of
from gpudeck.backends.data.values import TypedNumber
from gpudeck.common.errors import UserError
from gpudeck.common.tables import Header, Usable, find_header, rows_below

MAX_TITLE_ROWS = 10  # above a table's header
_DECODER = json.JSONDecoder(parse_float=TypedNumber)
_NOT_A_GAP = re.compile(r"[^\s,]")
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_Reader = Callable[[str, Usable], Iterator[tuple[str, Any]]]


class Row(NamedTuple):
    """One row of a data set, and where it came from."""

    place: str  # "file:line", or "name, row N" where there are no lines
    values: Any  # a ValueError, for a row that cannot be parsed though those after it can
    folder: str = ""  # where the row's relative paths start


def read_rows(path: str, usable: Usable) -> Iterator[Row]:
    """Yield a file's rows. `usable` tells a table's header from the titles above it."""
    folder = os.path.dirname(path)
    for place, values in READERS[suffix(path)](path, usable):
        yield Row(place, values, folder)


def suffix(path: str) -> str:
    """Return the ending that gives a file's format, which is `.jsonl` for `a.jsonl.gz`."""
    stem, ending = os.path.splitext(path.lower())
    inner = os.path.splitext(stem)[1]
    return inner if ending in COMPRESSED and inner in _TEXT_READERS else ending


def without_suffix(path: str) -> str:
    return path[: path.lower().rindex(suffix(path))]


def _text(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(lines_of(path), 1):
        if line.strip():
            yield f"{path}:{number}", {"text": line.rstrip("\n")}


def _json_lines(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    first = True
    for number, line in enumerate(lines_of(path), 1):
        if not (line := line.strip()):
            continue
        if first and (line == "{" or line.startswith("[")):  # ordinary JSON, by another name
            yield from _json(path, usable)
            return
        first = False
        try:
            values = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            values = ValueError(_why_not_json(error))
        yield f"{path}:{number}", values


def _json(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    """Read an array of rows, rows one after another, or an array under `data`, piece by piece."""
    blocks = blocks_of(path)
    text = next(blocks, "")
    opening = re.match(r'\s*(\{\s*"data"\s*:\s*)?\[', text)
    position, counted, line = opening.end() if opening else 0, 0, 1
    while True:
        found = _NOT_A_GAP.search(text, position)
        position = found.start() if found else len(text)
        line, counted = line + text.count("\n", counted, position), position
        if found and opening and found.group() == "]":
            if not opening.group(1) and any(map(str.strip, chain([text[position + 1 :]], blocks))):
                raise _not_json(path, line, "more follows the ']'")
            return
        try:
            values, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            # The row may only be cut off. Doubling the text keeps a long one linear in time.
            text, held = text[position:], len(text) - position
            more = "".join(islice(blocks, 1 + (held >> 20))) if held < text_files.MAX_LINE else ""
            if more:
                text, position, counted = text + more, 0, 0
                continue
            if found:
                within = text.count("\n", 0, getattr(error, "pos", position) - position)
                raise _not_json(path, line + within, error) from None
            if opening:
                raise _not_json(path, line, "the file ends before its ']'") from None
            return
        yield f"{path}:{line}", values


def _not_json(path: str, line: int, error: object) -> UserError:
    return UserError(f"{path}:{line}: {_why_not_json(error)}")


def _why_not_json(error: object) -> str:
    reason = "nested too deeply" if isinstance(error, RecursionError) else error
    fix = "Check the quotes, commas and brackets."
    if isinstance(error, json.JSONDecodeError):
        reason = error.msg
        if error.doc.startswith(("```", "//", "/*", "#"), error.pos):
            fix = "Remove comments and Markdown's ``` lines."
    return f"this is not valid JSON ({reason}). {fix}"


def _table(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(text_files.MAX_LINE)
    lines = lines_of(path)
    head = list(islice(lines, MAX_TITLE_ROWS + 1))
    usual = "\t" if suffix(path) == ".tsv" else ","
    # With no usable header, the first line's names go into the message about the columns.
    header = find_header(head, usable, usual) or find_header(head, bool, usual) or Header([])
    names = header.names
    if twice := _used_twice(names, usable):
        raise UserError(f"{path}:{header.line}: two columns are named '{twice}'. Rename one.")
    below: Iterator[str] = chain(head[header.line :], lines)
    if header.separator == "\t":
        below = _with_bare_quotes_escaped(below, len(names) - 1)
    for line, cells in rows_below(header, below, path):
        if any(cell.strip() for cell in cells[len(names) :]):
            fault = (
                f"this row has {len(cells)} cells, and the header {len(names)}. "
                f"Put double quotes around text that holds {header.separator!r}."
            )
            yield f"{path}:{line}", ValueError(fault)
        elif cells == ["```"] and len(names) > 1:
            yield f"{path}:{line}", ValueError("this is not a row. Remove Markdown's ``` lines.")
        else:
            yield f"{path}:{line}", dict.fromkeys(names) | dict(zip(names, cells, strict=False))


def _used_twice(names: list[str], usable: Usable) -> str | None:
    """Return the name of a column that the rows need, if another column has it too."""
    repeated = (name for name, count in Counter(names).items() if count > 1 and usable(names))
    return next((name for name in repeated if not usable([n for n in names if n != name])), None)


def _with_bare_quotes_escaped(lines: Iterator[str], tabs: int) -> Iterator[str]:
    """Quote the cells of each tab-separated line whose quotes are plainly just text.

    Many programs write such files with no quoting. A lone quote would join their rows.
    """
    inside_quotes = False
    for line, following in pairwise(chain(lines, [None])):
        assert line is not None
        if '"' in line and not inside_quotes and line.count("\t") == tabs:
            cells = line.rstrip("\n").split("\t")
            opened = [c for c in cells if c.startswith('"') and not _QUOTED.fullmatch(c)]
            next_is_a_row = following is None or (tabs and following.count("\t") == tabs)
            goes_on = opened == cells[-1:] and _QUOTED.fullmatch(cells[-1] + '"')
            if not opened:
                yield line
                continue
            if next_is_a_row or not goes_on:
                yield "\t".join('"{}"'.format(cell.replace('"', '""')) for cell in cells) + "\n"
                continue
        inside_quotes ^= line.count('"') % 2 == 1
        yield line


def _numbered(read: Callable[[str], Iterator[Any]]) -> _Reader:
    """Make a reader for a format that has rows but no lines."""

    def rows(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
        for number, values in enumerate(read(path), 1):
            yield f"{path}, row {number}", values

    return rows


_TEXT_READERS: dict[str, _Reader] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _table,
    ".tsv": _table,
    ".txt": _text,
}
READERS = {
    **_TEXT_READERS,
    ".parquet": _numbered(parquet_rows),
    ".arrow": _numbered(arrow_rows),
    ".feather": _numbered(arrow_rows),
}
FORMATS = ", ".join(READERS)
