"""A data set's examples, each checked, with the place that it came from."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from gpudeck.backends.data.datasets_library import hosted_rows
from gpudeck.backends.data.files import READERS, Row, read_rows, suffix
from gpudeck.backends.data.folders import AUDIO, data_files, is_saved
from gpudeck.backends.data.shapes import ColumnLayout, Example, find_layout
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.files import read_text
from gpudeck.common.units import plural

# What is read at submit. The job reads the rest before it loads a model.
CHECKED_ROWS = 5000
CHECKED_JSON = 32 << 20


class LocatedExample(NamedTuple):
    """An example, with the place and the columns that it was read from."""

    place: str
    example: Example  # in one of the shapes that `shapes` lists
    columns: dict[str, str]  # that it was read from, by role


def read_examples(
    source: DataSource,
    limit: int | None = None,
    validate: Callable[[Example], None] = lambda example: None,
) -> Iterator[LocatedExample]:
    """Yield the first `limit` examples, or all. They have one shape, and there is at least one.

    `validate` may find a row bad for a reason of the caller's, by raising ValueError.
    """
    layouts: dict[tuple[str, ...], ColumnLayout] = {}
    first: LocatedExample | None = None
    count, skipped, first_fault = 0, 0, ""
    for row in _rows(source):
        try:
            if found := _interpret(row, source, layouts, first):
                validate(found.example)
        except ValueError as error:
            fault = f"{row.place}: {error}" + ("" if str(error).endswith((".", "?")) else ".")
            if not source.skip_bad_rows:
                # With no good row yet, the fault more likely lies in the whole file.
                fix = " Mend the row, or leave such rows out with --skip-bad-rows." if first else ""
                raise UserError(fault + fix) from None
            skipped, first_fault = skipped + 1, first_fault or fault
            continue
        if found:
            yield found
            first, count = first or found, count + 1
            if count == limit:
                break
    if first is None:
        raise UserError(first_fault or f"{source.name} has no rows.")
    if skipped:
        _say_once(f"Left out {plural(skipped, 'bad row')}. The first is {first_fault}")


def check_source(context: CheckContext, source: DataSource, key: str) -> None:
    """Raise, with the option's `key`, if the data is missing or its first rows are bad."""
    if context.pending(source.name):
        return
    memo_key = ("data", context.cwd, repr(source))
    if memo_key in context.memo:
        return
    try:
        if os.path.exists(path := context.path(source.name)):
            source = replace(source, name=path)
            if not is_saved(path) and all(map(_quick_to_read, data_files(source))):
                for _ in read_examples(source, CHECKED_ROWS):
                    pass
        else:
            _require_hub_id(source.name, path)
            wanted = {"splits": source.splits, "config": source.config}
            context.note_hub_input(dataset=source.name, **wanted)
    except UserError as error:
        error.key = key
        raise
    context.memo[memo_key] = True


def is_hosted(source: DataSource) -> bool:
    """Say whether the data is read through the `datasets` library, and not from plain files."""
    if os.path.exists(source.name):
        return is_saved(source.name)
    _require_hub_id(source.name, os.path.abspath(source.name))
    return True


def _interpret(
    row: Row,
    source: DataSource,
    layouts: dict[tuple[str, ...], ColumnLayout],
    first: LocatedExample | None,
) -> LocatedExample | None:
    if isinstance(row.values, ValueError):
        raise row.values
    if not isinstance(row.values, dict):
        raise ValueError('a row must be an object, like {"text": "..."}')
    if (names := tuple(row.values)) not in layouts:
        layouts[names] = find_layout(names, source)
    if not (example := layouts[names].example(row.values)):
        return None
    if "audio" in example:
        _find_audio(example["audio"], row.folder)
    if first and _form(example) != _form(first.example):
        raise ValueError(
            f"this row is {_form(example)}, but {first.place} is {_form(first.example)}"
        )
    return LocatedExample(row.place, example, layouts[names].columns)


@cache
def _say_once(message: str) -> None:
    print(message, file=sys.stderr)


def _rows(source: DataSource) -> Iterator[Row]:
    def usable(names: list[str]) -> bool:
        try:
            return bool(find_layout(names, source))
        except ValueError:
            return False

    source = replace(source, name=os.path.expanduser(source.name))
    if is_hosted(source):
        yield from hosted_rows(source)
        return
    for path in data_files(source):
        if suffix(path) in AUDIO:
            transcript = read_text(os.path.splitext(path)[0] + ".txt")
            yield Row(path, {"audio": path, "text": transcript})
        else:
            yield from read_rows(path, usable)


def _require_hub_id(name: str, path: str) -> None:
    """Raise for a name that is not on disk, if it was plainly meant as a path."""
    folder, base = os.path.split(path)
    hub_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@.+)?", name)
    if hub_id and suffix(name) not in READERS and not os.path.isdir(folder):
        return
    beside = os.listdir(folder) if os.path.isdir(folder) else []
    hint = suggest(base, beside)
    if not hint.startswith(" Did"):
        hint = " Give a file, a folder, or a Hub id as owner/name."
    raise UserError(f"The data set {path} does not exist.{hint}", cause="missing_file")


def _quick_to_read(path: str) -> bool:
    if suffix(path) == ".json":
        return os.path.getsize(path) <= CHECKED_JSON
    return suffix(path) != ".parquet"


def _find_audio(clip: dict[str, str], folder: str) -> None:
    if not clip["bytes"]:
        clip["path"] = os.path.abspath(os.path.join(folder, clip["path"].strip()))
        if not os.path.isfile(clip["path"]):
            raise ValueError(f"the sound file {clip['path']} does not exist")


def _form(example: Example) -> str:
    roles = " and ".join(role for role in example if role != "tools")
    return f"{roles} as chat" if isinstance(example.get("prompt"), list) else roles
