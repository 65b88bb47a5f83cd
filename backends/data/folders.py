"""Finds the files that hold one split of a data set on disk."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from gpudeck.backends.data.files import READERS, suffix
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError

AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus")
_SPLITS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "eval": "validation",
    "test": "test",
}


def is_saved(path: str) -> bool:
    """Say whether `datasets` wrote this folder with `save_to_disk`."""
    marks = ("dataset_dict.json", "state.json")
    return any(os.path.isfile(os.path.join(path, mark)) for mark in marks)


def choose_split(source: DataSource, present: Collection[str]) -> str | None:
    """Return the split to read, or None for all of a data set that has none."""
    for wanted in source.splits:
        if wanted in present:
            return wanted
        if _SPLITS.get(wanted) in present:
            return _SPLITS[wanted]
    if not present and not source.strict:
        return None
    if list(present) == ["train"] and not source.strict:  # the Hub's name for undivided data
        return "train"
    has = f"It has: {', '.join(sorted(present))}." if present else "It is not divided into splits."
    raise UserError(f"{source.name} has no '{source.splits[0]}' split. {has}")


def data_files(source: DataSource) -> list[str]:
    """List the split's files in order.

    Audio files are listed only where no table describes them.
    """
    if not os.path.isdir(source.name):
        if suffix(source.name) not in READERS:
            raise UserError(f"{source.name}: a data file's name ends in {', '.join(READERS)}.")
        choose_split(source, ())
        return [source.name]
    splits: dict[str | None, list[str]] = {}
    for path in _candidates(source):
        words = re.split(r"[/._\- ]", os.path.relpath(path, source.name).lower())[:-1]
        named = (_SPLITS.get(w, w) for w in words if w in _SPLITS or w in source.splits)
        splits.setdefault(next(named, None), []).append(path)
    if not splits:
        raise UserError(f"{source.name} holds no data files ({', '.join(READERS)}).")
    if None in splits and not source.strict:  # as with data.jsonl beside test.jsonl
        splits.setdefault("train", splits[None])
    return splits[choose_split(source, [split for split in splits if split])]


def _candidates(source: DataSource) -> list[str]:
    paths = []
    for folder, children, names in os.walk(source.name, followlinks=True):
        children[:] = sorted(c for c in children if c[0] != "." and not _leads_back(folder, c))
        paths += [os.path.join(folder, name) for name in sorted(names) if not name.startswith(".")]
    tables = [path for path in paths if suffix(path) in READERS and suffix(path) != ".txt"]
    if source.task == "asr":
        return tables or [path for path in paths if suffix(path) in AUDIO]
    return tables or [path for path in paths if suffix(path) == ".txt"]


def _leads_back(folder: str, child: str) -> bool:
    """Say whether `child` is a link back to a folder on the way here.

    Its rows would be read again and again.
    """
    path = Path(folder, child)
    return path.is_symlink() and any(map(path.samefile, Path(os.path.abspath(path)).parents))
