"""`gpudeck report`: compare runs in a table."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from gpudeck.common.compressed_list import CompressedList
from gpudeck.common.options import choice
from gpudeck.common.units import format_duration, format_size
from gpudeck.common.words import as_word
from gpudeck.console.cli import output
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.engine.model.options import metric_choice
from gpudeck.engine.model.report import Column, Row

_FORMATS = ("table", "md", "csv", "json")
_WIDEST_PARAM = 32
_MARKUP = re.compile(r"[\\`*|<>\[\]~&$]|(?<![^\W_])_|_(?![^\W_])")


def run(arguments: Arguments) -> int:
    flags = arguments.flags
    form = "json" if flags.get("json") else flags.get("format", "table")
    rows = output.open_deck().report(
        *arguments.words,
        **arguments.pick(FILTERS),
        select=flags.get("select"),
        all=flags.get("all", False),
    )
    if form == "json":
        output.print_json_list(row.to_json() for row in rows)
    elif form == "csv":
        _print_csv(rows.columns(brief=False), rows)
    elif not rows:
        output.say("There are no jobs to report on.")
    else:
        shown = rows.columns(brief=not flags.get("wide"))
        (_print_markdown if form == "md" else _print_table)(shown, rows)
    return 0


def _print_csv(shown: Sequence[Column], rows: Sequence[Row]) -> None:
    def cell(value: Any) -> object:
        text = as_word(value) if isinstance(value, bool | list | tuple | dict) else value
        return output.csv_cell(output.printable(text) if isinstance(text, str) else text)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(cell(column.title.replace(" ", "_")) for column in shown)
    writer.writerows([cell(column.value(row)) for column in shown] for row in rows)


def _print_markdown(shown: Sequence[Column], rows: Sequence[Row]) -> None:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(_MARKUP.sub(_escape, output.printable(c)) for c in cells)} |"

    print(line([column.title for column in shown]))
    print(line(["---" if column.unit == "param" else "---:" for column in shown]))
    for texts in _texts(shown, rows):
        print(line(texts))


def _escape(match: re.Match[str]) -> str:
    return f"\\{match[0]}"


def _print_table(shown: Sequence[Column], rows: Sequence[Row]) -> None:
    """Print the report for a terminal. Two lines of titles keep the columns narrow."""
    titles = [_two_lines(column) for column in shown]
    lines = CompressedList[list[output.Cell]]()
    for n in (0, 1) if any(top for top, _ in titles) else (1,):
        lines.append([(title[n], "bold") for title in titles])
    for texts in _texts(shown, rows):
        lines.append(
            [
                (text, output.STATE_STYLES.get(text))
                if column.title == "state"
                else (text if column.title in ("name", "note") else _shortened(text))
                for column, text in zip(shown, texts, strict=True)
            ]
        )
    output.print_table([""] * len(shown), lines)


def _two_lines(column: Column) -> tuple[str, str]:
    first, _, rest = column.title.partition(" ")
    return (first, rest) if rest else ("", first)


def _shortened(text: str) -> str:
    """Cut long text from the front, as the end of a path says the most."""
    return text if len(text) <= _WIDEST_PARAM else "..." + text[3 - _WIDEST_PARAM :]


def _texts(shown: Sequence[Column], rows: Sequence[Row]) -> Iterator[list[str]]:
    forms: dict[str, Any] = {
        "param": as_word,
        "figure": output.number,
        "seconds": format_duration,
        "bytes": format_size,
    }
    hours = "{:.2f}".format  # a short job's would be 1.59e-05
    writers = [hours if column.title == "gpu hours" else forms[column.unit] for column in shown]
    for row in rows:
        values = (column.value(row) for column in shown)
        yield ["" if v is None else write(v) for v, write in zip(values, writers, strict=True)]


COMMAND = Command(
    run,
    "Compare runs: the parameters that differ, and the results",
    "[JOB…]",
    "gpudeck report --group tldr\ngpudeck report 'sft-*' --format csv > results.csv",
    (
        Flag(
            "format",
            "How to print it; csv and json hold every metric",
            "|".join(_FORMATS),
            parse=choice(*_FORMATS),
            completer=_FORMATS,
        ),
        Flag("select", "Rank by this metric or score", "METRIC:min|max", parse=metric_choice),
        Flag("wide", "Show every metric in a table too"),
        Flag("all", "Include jobs that a later submit replaced"),
        *FILTERS,
        JSON,
    ),
    completer="job",
)
