"""Turns a report's values into the words of its cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gpudeck.common.units import format_duration, format_size, format_spread
from gpudeck.common.words import as_word
from gpudeck.console.cli.output import number, printable
from gpudeck.engine.model.report import Column

_FORMS: dict[str, Callable[[Any], str]] = {
    "param": as_word,
    "figure": number,
    "seconds": format_duration,
    "bytes": format_size,
}


def cell_text(column: Column, row: Any) -> str:
    """Return a cell as people read it. A mean of fewer seeds than the row's says of how many."""
    if (value := column.value(row)) is None:
        return ""
    if column.unit == "spread":
        count = "" if value.n == row.n else f" (n={value.n})"
        return format_spread(value.mean, value.std) + count
    if column.title == "gpu hours":
        return f"{value:.2f}"  # a short job's would be 1.59e-05
    return printable(_FORMS[column.unit](value))


def tell_rows_apart(columns: Sequence[Column], rows: Sequence[Any]) -> bool:
    """Say whether each row has something in these columns, and no two have the same."""
    seen = {hash(cells) for row in rows if any(cells := tuple(cell_text(c, row) for c in columns))}
    return len(seen) == len(rows)
