"""Reads a data set's examples, each checked, with the place that it came from."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from gpudeck.backends.data.columns import ColumnLayout, find_layout
from gpudeck.backends.data.files import Row, suffix
from gpudeck.backends.data.folders import data_files, is_saved
from gpudeck.backends.data.rows import parts_of, require_hub_id, rows_of
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.splits import slices
from gpudeck.backends.data.tally import BAD, Tally
from gpudeck.backends.data.values import is_empty
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

# What is read at submit. The job reads the rest before it loads a model.
CHECKED_ROWS = 5000
_CHECKED_SLICE = 32 << 20  # bytes, as a slice may need all the rows before it to be read
_NEED_ARROW = (".parquet", ".arrow", ".feather")


class LocatedExample(NamedTuple):
    """An example, with the place and the columns that it was read from."""

    place: str
    example: Example
    columns: dict[str, str]  # that it was read from, by role


def read_examples(
    source: DataSource,
    limit: int | None = None,
    validate: Callable[[Example], None] = lambda example: None,
    tally: Tally | None = None,
) -> Iterator[LocatedExample]:
    """Yield the first `limit` examples, or all. They have one form, and there is at least one.

    `validate` may find a row bad for a reason of the caller's, by raising ValueError.
    What is left out is counted in `tally`, or without one is told on standard error.
    """
    counts, count = tally or Tally(), 0
    for found in islice(_examples(source, validate, counts), limit):
        count += 1
        yield found
    if not count:
        reasons = ", ".join(counts.dropped)
        empty = f"no row that can be used ({reasons})" if reasons else "no rows"
        raise UserError(counts.first_fault or f"{source.name} has {empty}.")
    for reason, number in () if tally else counts.dropped.items():
        if reason == BAD:
            _say_once(f"Left out {plural(number, 'bad row')}. The first is {counts.first_fault}")
        else:
            _say_once(f"Left out {plural(number, 'row')} of {source.name}: {reason}.")


def check_source(context: CheckContext, source: DataSource, key: str) -> Tally | None:
    """Raise, with the option's `key`, if the data is missing or its first rows are bad.

    Return the tally of those rows, or None if they cannot be read quickly.
    """
    if context.pending(source.name):
        return None
    memo_key = ("data", context.cwd, repr(source))
    if memo_key not in context.memo:
        try:
            context.memo[memo_key] = _check(context, source)
        except UserError as error:
            error.key = key
            raise
    tally: Tally | None = context.memo[memo_key]
    return tally


def _check(context: CheckContext, source: DataSource) -> Tally | None:
    if not os.path.exists(path := context.path(source.name)):
        require_hub_id(source.name, path)
        splits = source.splits if len(source.splits) > 1 else (slices(source)[0].split,)
        context.note_hub_input(dataset=source.name, splits=splits, config=source.config)
        return None
    source, tally = replace(source, name=path), Tally()
    if is_saved(path) or not _is_quick_to_read(source):
        return None
    for _ in read_examples(source, CHECKED_ROWS, tally=tally):
        pass
    return tally


def _is_quick_to_read(source: DataSource) -> bool:
    for whole, part in parts_of(source):
        paths = data_files(whole)
        if any(suffix(path) in _NEED_ARROW or ".zst" in path[-5:] for path in paths):
            return False
        if (part.start or part.needs_count) and sum(map(os.path.getsize, paths)) > _CHECKED_SLICE:
            return False
    return True


def _examples(
    source: DataSource, validate: Callable[[Example], None], tally: Tally
) -> Iterator[LocatedExample]:
    layouts: dict[tuple[str, ...], ColumnLayout] = {}
    first: LocatedExample | None = None
    for row in rows_of(source):
        if isinstance(row.values, dict) and all(map(is_empty, row.values.values())):
            continue
        tally.rows += 1
        try:
            layout = _layout_of(row, source, layouts, tally)
            if not (example := layout.example(row.values)):
                tally.dropped["empty"] += 1
                continue
            _complete(example, row, layout, source)
            if first and _form(example) != _form(first.example):
                raise ValueError(
                    f"this row is {_form(example)}, but {first.place} is {_form(first.example)}. "
                    "Give every row the same columns"
                )
            validate(example)
        except ValueError as error:
            tally.reject(source, row.place, error, is_first=first is None)
            continue
        found = LocatedExample(row.place, example, layout.columns)
        first = first or found
        if source.task != "kto" and not example.pop("label", True):
            tally.dropped["labelled as bad"] += 1
        else:
            yield found


def _layout_of(
    row: Row, source: DataSource, known: dict[tuple[str, ...], ColumnLayout], tally: Tally
) -> ColumnLayout:
    if isinstance(row.values, ValueError):
        raise row.values
    if not isinstance(row.values, dict):
        raise ValueError('a row must be an object, like {"text": "..."}')
    if (names := tuple(row.values)) not in known:
        known[names] = layout = find_layout(names, source)
        tally.columns |= {name: role for role, name in layout.columns.items()}
        tally.unused |= dict.fromkeys(layout.unused)
    return known[names]


def _complete(example: Example, row: Row, layout: ColumnLayout, source: DataSource) -> None:
    """Add what depends on more than the columns' roles."""
    if "audio" in example:
        _find_audio(example["audio"], row.folder)
    if source.task == "grpo":
        names = (*layout.columns.values(), *layout.unused)
        example["columns"] = {name: row.values[name] for name in names if name != "prompt"}


@cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)


def _find_audio(clip: dict[str, Any], folder: str) -> None:
    if clip["bytes"]:
        return
    name = clip["path"].strip()
    # Common Voice's tables leave out the folder that the clips are in.
    paths = [os.path.abspath(os.path.join(folder, inside, name)) for inside in ("", "clips")]
    clip["path"] = next(filter(os.path.isfile, paths), None)
    if not clip["path"]:
        raise ValueError(f"the sound file {paths[0]} does not exist")


def _form(example: Example) -> str:
    parts = ("text", "messages", "prompt", "completion", "chosen", "rejected", "audio")
    roles = " and ".join(part for part in parts if part in example)
    return f"{roles} as chat" if isinstance(example.get("prompt"), list) else roles
