"""Reads the names of a data set's columns from the head of its first file."""

from __future__ import annotations

import os
from itertools import islice
from pathlib import Path
from typing import Any

from gpudeck.backends.data.files import READERS, read_rows, suffix
from gpudeck.backends.data.folders import data_files, is_saved
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError
from gpudeck.common.secrets import without_secrets
from gpudeck.engine.model.suggestion import Suggestion
from gpudeck.engine.suggestions import hub_cache
from gpudeck.engine.suggestions.paths import absolute

_ROWS = 20  # a row of JSON may leave a column out
_SAMPLE = 200  # characters


def is_data_file(name: str) -> bool:
    """Say whether a file of this name can be read as a data set."""
    return suffix(name) in READERS


def columns_of(dataset: str, config: str, cwd: str) -> list[Suggestion]:
    """List the columns of a file, a folder or a cached Hub data set, each with its first value.

    Data that cannot be read has none: the form's check says what is wrong with it.
    """
    samples: dict[str, str] = {}
    try:
        path = absolute(dataset, cwd)
        place = path if os.path.exists(path) else hub_cache.snapshot("datasets", dataset)
        if not (file := place and _first_file(str(place), config)):
            return []
        if suffix(file) == ".parquet":  # its rows come in groups, which may be huge
            return [Suggestion(name) for name in _parquet_columns(file)]
        for row in islice(read_rows(file, lambda names: len(names) > 1), _ROWS):
            for name, value in row.values.items() if isinstance(row.values, dict) else ():
                samples[name] = samples.get(name) or _sample(value)
    except (UserError, OSError, ValueError, ImportError):
        pass
    return [Suggestion(name, sample) for name, sample in samples.items() if name]


def _first_file(place: str, config: str) -> str | None:
    if os.path.isfile(place):
        return place if is_data_file(place) else None
    if is_saved(place):
        return next(map(str, Path(place).rglob("*.arrow")), None)
    for split in ("train", "test", "validation"):
        try:
            files = data_files(DataSource(place, (split,), config=config or None))
        except UserError:
            continue
        return next(filter(is_data_file, files), None)
    return None


def _parquet_columns(path: str) -> list[str]:
    from pyarrow import ArrowException, parquet  # type: ignore[import-untyped]

    try:
        return list(parquet.read_schema(path).names)
    except ArrowException:
        return []


def _sample(value: Any) -> str:
    return "" if value is None else without_secrets(str(value)[: 10 * _SAMPLE])[:_SAMPLE]
