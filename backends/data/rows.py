"""Reads the rows of a data set's split, wherever it is kept."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from gpudeck.backends.data.columns import find_layout
from gpudeck.backends.data.datasets_library import hosted_rows, open_hosted
from gpudeck.backends.data.files import READERS, Row, read_rows, suffix
from gpudeck.backends.data.folders import AUDIO, data_files, is_saved
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.splits import Slice, slices
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.files import read_text


def rows_of(source: DataSource) -> Iterator[Row]:
    """Yield the rows of the wanted split, or of the slices of it that are wanted."""
    for whole, part in parts_of(source):
        start, stop = part.bounds(lambda: _count(whole))  # noqa: B023  (it is called at once)
        yield from islice(_whole_split(whole), start, stop)


def parts_of(source: DataSource) -> list[tuple[DataSource, Slice]]:
    """Return each slice that is wanted, with the whole split that it is cut from."""
    source, found = replace(source, name=os.path.expanduser(source.name)), slices(source)
    if len(found) == 1 and found[0].is_whole:
        return [(source, found[0])]
    # As on the Hub, the rows of undivided data are its `train` split.
    return [
        (replace(source, splits=(part.split,), strict=part.split != "train"), part)
        for part in found
    ]


def is_hosted(source: DataSource) -> bool:
    """Say whether the data is read through the `datasets` library, and not from plain files."""
    if os.path.exists(source.name):
        return is_saved(source.name)
    require_hub_id(source.name, os.path.abspath(source.name))
    return True


def require_hub_id(name: str, path: str) -> None:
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


def _count(source: DataSource) -> int:
    if is_hosted(source):
        return len(open_hosted(replace(source, streamed=False)))
    return sum(1 for _ in _whole_split(source))


def _whole_split(source: DataSource) -> Iterator[Row]:
    def usable(names: list[str]) -> bool:
        try:
            return bool(find_layout(names, source))
        except ValueError:
            return False

    if is_hosted(source):
        yield from hosted_rows(source)
        return
    for path in data_files(source):
        if suffix(path) in AUDIO:
            transcript = read_text(os.path.splitext(path)[0] + ".txt")
            yield Row(path, {"audio": path, "text": transcript})
        else:
            yield from read_rows(path, usable)
