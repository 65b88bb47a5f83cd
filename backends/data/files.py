"""Reads the rows of one data file, each with its place."""

from __future__ import annotations

import csv
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.files import explain_read_errors, not_text, open_regular, open_text, read_text
from gpudeck.common.tables import Header, Usable, find_header, rows_below
from gpudeck.common.units import format_size

MAX_JSON = 2 << 30  # bytes; unlike JSON lines, it is read whole
MAX_LINE = 64 << 20
MAX_TITLE_ROWS = 10  # above a table's header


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
    return os.path.splitext(path)[1].lower()


def _lines(path: str) -> Iterator[str]:
    with explain_read_errors(path), open_text(path, "strict") as file:
        number = 0
        try:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                if "\0" in line:  # as where a download left a hole
                    raise UserError(
                        f"{path}:{number}: this is not UTF-8 text, as it holds a zero byte. "
                        "Remove that, or save the file as UTF-8."
                    )
                if len(line) > MAX_LINE:
                    raise UserError(
                        f"{path}:{number}: this line is longer than {format_size(MAX_LINE)}. "
                        "Put each row on a line of its own, or name a JSON array .json."
                    )
                yield line.removeprefix("\ufeff")  # each part of a joined file may have one
        except UnicodeDecodeError as error:  # in the block that follows the lines read so far
            raise not_text(path, number + error.object.count(b"\n", 0, error.start) + 1) from None


def _text(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(_lines(path), 1):
        if line.strip():
            yield f"{path}:{number}", {"text": line.rstrip("\n")}


def _json_lines(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    first = True
    for number, line in enumerate(_lines(path), 1):
        if not (line := line.strip()):
            continue
        if first and (line == "{" or line.startswith("[")):  # ordinary JSON, by another name
            yield from _json(path, usable)
            return
        first = False
        try:
            values = json.loads(line)
        except (ValueError, RecursionError) as error:
            values = ValueError(_why_not_json(error))
        yield f"{path}:{number}", values


def _json(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    """Read an array of rows, rows one after another, or an array under `data`."""
    text, decoder = read_text(path, limit=MAX_JSON), json.JSONDecoder()
    opening = re.match(r'\s*(\{\s*"data"\s*:\s*)?\[', text)
    position, counted, line = opening.end() if opening else 0, 0, 1
    gap = re.compile(r"[^\s,]")
    while found := gap.search(text, position):
        if opening and found.group() == "]":
            if text[found.end() :].strip() and not opening.group(1):
                raise _not_json(path, text.count("\n", 0, found.end()) + 1, "more follows the ']'")
            return
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            values, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise _not_json(path, getattr(error, "lineno", line), error) from None
        yield f"{path}:{line}", values
    if opening:
        raise _not_json(path, text.count("\n") + 1, "the file ends before its ']'")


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
    csv.field_size_limit(MAX_LINE)
    lines = _lines(path)
    head = list(islice(lines, MAX_TITLE_ROWS + 1))
    usual = "\t" if suffix(path) == ".tsv" else ","
    # With no usable header, the first line's names go into the message about the columns.
    header = find_header(head, usable, usual) or find_header(head, bool, usual) or Header([])
    names = header.names
    if twice := _used_twice(names, usable):
        raise UserError(f"{path}:{header.line}: two columns are named '{twice}'. Rename one.")
    for line, cells in rows_below(header, chain(head[header.line :], lines), path):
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


def _parquet(path: str, usable: Usable) -> Iterator[tuple[str, Any]]:
    from pyarrow import ArrowException, parquet  # type: ignore[import-untyped]

    with explain_read_errors(path):
        open_regular(path).close()  # Arrow would wait on a pipe
    try:
        batches = parquet.ParquetFile(path).iter_batches(batch_size=256)
        for number, values in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
            yield f"{path}, row {number}", values
    except (ArrowException, OSError) as error:
        raise UserError(f"{path}: this is not a whole Parquet file ({error})") from None


READERS = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _table,
    ".tsv": _table,
    ".parquet": _parquet,
    ".txt": _text,
}
