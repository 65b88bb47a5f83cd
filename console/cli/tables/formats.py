"""Writes a report in the formats that other programs read."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from gpudeck.common.words import as_word
from gpudeck.console.cli.output import csv_cell, printable
from gpudeck.console.cli.tables.cells import cell_text
from gpudeck.console.cli.tables.latex import write_latex
from gpudeck.engine.model.report import Column

_MARKUP = re.compile(r"[\\`*|<>\[\]~&$]|(?<![^\W_])_|_(?![^\W_])")


def write_report(
    rows: Any, form: str, file: TextIO, *, wide: bool = False, metrics: Sequence[str] = ()
) -> None:
    """Write what `Deck.report` returned as `csv`, `md` or `latex`."""
    columns = rows.columns(brief=form != "csv" and not wide, metrics=metrics)
    if form == "csv":
        _write_csv(columns, rows, file)
    elif form == "md":
        _write_markdown(columns, rows, file)
    else:
        write_latex(
            columns if wide or metrics else _without_repeats(columns), rows, file, wide=wide
        )


def _without_repeats(columns: Sequence[Column]) -> list[Column]:
    """Leave out the final values that a best value makes needless, as a page is narrow."""
    bests = [
        column.title.replace("best", "final", 1) for column in columns if column.role == "best"
    ]
    needless = [*bests, "final loss"] if bests else []
    return [c for c in columns if not (c.role == "final" and c.title in needless)]


def _write_csv(columns: Sequence[Column], rows: Sequence[Any], file: TextIO) -> None:
    def cell(value: Any) -> object:
        text = as_word(value) if isinstance(value, bool | list | tuple | dict) else value
        return csv_cell(printable(text) if isinstance(text, str) else text)

    shown = [part for column in columns for part in _as_numbers(column)]
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(cell(column.title.replace(" ", "_")) for column in shown)
    writer.writerows([cell(column.value(row)) for column in shown] for row in rows)


def _as_numbers(column: Column) -> Iterator[Column]:
    """Give a mean, its deviation and its count a column each."""

    def part(name: str) -> Column:
        return Column(f"{column.title} {name}", lambda row: getattr(column.value(row), name, None))

    yield from map(part, ("mean", "std", "n")) if column.unit == "spread" else [column]


def _write_markdown(columns: Sequence[Column], rows: Sequence[Any], file: TextIO) -> None:
    def line(cells: Sequence[str]) -> None:
        escaped = (_MARKUP.sub(lambda found: f"\\{found[0]}", printable(each)) for each in cells)
        file.write(f"| {' | '.join(escaped)} |\n")

    line([column.title for column in columns])
    line(["---" if column.unit == "param" else "---:" for column in columns])
    for row in rows:
        line([cell_text(column, row) for column in columns])
