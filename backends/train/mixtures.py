"""Reads the entries of `datasets`, TRL's way to train on several data sets at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.values import from_json
from gpudeck.common.errors import suggest
from gpudeck.common.options import at_least, number, text

_KEYS = ("path", "name", "split", "columns", "data_dir", "data_files", "fraction", "weight")
_FILE_LOADERS = ("json", "csv", "parquet", "text", "arrow")  # what `datasets` calls local files


class Part(NamedTuple):
    """One data set of a run, and how much of it is wanted."""

    source: DataSource
    fraction: float | None = None  # its share of the mixture
    weight: float | None = None  # the share of its own rows, drawn at random


def mixture_entry(value: object) -> str | dict[str, Any]:
    """Parse one entry: a data set's name, or a mapping with `path`."""
    if not isinstance(value := from_json(value), Mapping):
        return text(value)
    entry = {key: item for key, item in value.items() if item is not None}
    for key in entry.keys() - _KEYS:
        raise ValueError(f"an entry has the unknown key '{key}'.{suggest(key, _KEYS)}".rstrip("."))
    if "path" not in entry:
        raise ValueError("each entry needs a 'path'")
    for key in entry.keys() & {"fraction", "weight"}:
        entry[key] = at_least(0, number)(entry[key])
    if entry.get("weight", 1) > 1:
        raise ValueError("a weight is the share of a data set's rows, so it is at most 1")
    if not isinstance(entry.get("columns", []), list):
        raise ValueError("an entry's 'columns' must be a list")
    if ("data_files" in entry) != (entry["path"] in _FILE_LOADERS):
        raise ValueError(f"'data_files' goes with a path of {', '.join(_FILE_LOADERS)}")
    if "fraction" in entry and len(_files(entry)) > 1:
        raise ValueError("an entry with a 'fraction' takes one file or folder")
    return entry


def parts_in(
    entries: Sequence[str | Mapping[str, Any]], source: Callable[[str, str | None], DataSource]
) -> Iterator[Part]:
    """Yield the parts of a mixture. `source` makes one's source from its name and its split."""
    for given in entries:
        entry: Mapping[str, Any] = {"path": given} if isinstance(given, str) else given
        # Among `data_files`, the split chooses the files, which are then read whole.
        split = None if "data_files" in entry else entry.get("split")
        for name in _files(entry):
            found = source(os.path.join(str(entry.get("data_dir", "")), name), split)
            if "data_files" not in entry and "data_dir" in entry:
                found = replace(found, name=os.path.join(name, str(entry["data_dir"])))
            kept = tuple(map(str, entry.get("columns", ())))
            config = str(entry["name"]) if "name" in entry else found.config
            yield Part(
                replace(found, config=config, kept=kept), entry.get("fraction"), entry.get("weight")
            )


def rows_to_draw(parts: Sequence[Part], sizes: Sequence[int]) -> list[int]:
    """Return how many rows to take of each part. No row is taken twice."""
    pairs = zip(parts, sizes, strict=True)
    counts = [size if part.weight is None else int(size * part.weight) for part, size in pairs]
    fractions = [part.fraction or 0 for part in parts]
    if not any(fractions):
        return counts
    scale = min(count / share for count, share in zip(counts, fractions, strict=True) if share)
    return [round(share * scale) for share in fractions]


def _files(entry: Mapping[str, Any]) -> list[str]:
    files = entry.get("data_files", entry["path"])
    if isinstance(files, Mapping):
        if (split := entry.get("split", "train")) not in files:
            raise ValueError(f"'data_files' has no '{split}'")
        files = files[split]
    elif "data_files" in entry and entry.get("split", "train") != "train":
        raise ValueError("a list of 'data_files' is one whole split. Leave out 'split'")
    return list(map(str, files if isinstance(files, list) else [files]))
