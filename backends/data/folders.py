"""Finds the files that hold one split of a data set on disk, and leaves none out in silence."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

from gpudeck.backends.data.dataset_card import files_by_split
from gpudeck.backends.data.files import FORMATS, READERS, suffix, without_suffix
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.splits import choose_split, has_word, slices, splits_named_in
from gpudeck.backends.data.text_files import COMPRESSED
from gpudeck.common.errors import UserError, suggest

AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus")
# Files that may well hold data, in a format that is not read.
_UNREAD = (
    *(".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".avro", ".orc", ".xml", ".h5", ".db", ".sqlite"),
    *(".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".br", *COMPRESSED),
)
_LISTED = 6
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|citation|requirements)\.txt|dataset_infos?\.json", re.I
)


def is_saved(path: str) -> bool:
    """Say whether `datasets` wrote this folder with `save_to_disk`."""
    marks = ("dataset_dict.json", "state.json")
    return any(os.path.isfile(os.path.join(path, mark)) for mark in marks)


def data_files(source: DataSource) -> list[str]:
    """List the split's files in order.

    Audio files are listed only where no table describes them.
    """
    if not os.path.isdir(source.name):
        return [_single_file(source)]
    if declared := files_by_split(source.name, source.config):
        return _readable(declared[choose_split(source, declared) or "train"])
    folder = _config_folder(source)
    splits: dict[str | None, list[str]] = {}
    for path in _candidates(folder, source.task):
        splits.setdefault(_split_of(path, folder, source), []).append(path)
    if not splits:
        raise UserError(f"{folder} holds no data files ({FORMATS}).")
    unnamed = splits.pop(None, [])
    if not splits:
        choose_split(source, ())
        return _readable(unnamed)
    if unnamed and "train" not in splits and not source.strict:  # data.jsonl beside test.jsonl
        splits["train"], unnamed = unnamed, []
    split = choose_split(source, [name for name in splits if name])
    if unnamed and split == "train":
        raise UserError(
            f"{unnamed[0]} lies beside {os.path.basename(splits[split][0])}, but its name gives "
            "no split. Put train or test in its name, move it away, or name the file to read."
        )
    # With both dev.jsonl and validation.jsonl, each name stands for its own file.
    for wanted in () if split == "train" else source.splits:
        if exact := [p for p in splits[split] if has_word(os.path.relpath(p, folder), wanted)]:
            return _readable(exact)
    return _readable(splits[split])


def describe_files(source: DataSource) -> str | None:
    """Say which of a folder's files are read and which are not, if it has more than one."""
    if not os.path.isdir(source.name) or is_saved(source.name) or source.task == "asr":
        return None
    wholes = (replace(source, splits=(part.split, *source.splits[1:])) for part in slices(source))
    read = dict.fromkeys(path for whole in wholes for path in data_files(whole))
    others = [path for path in _candidates(source.name, source.task) if path not in read]
    if len(read) + len(others) == 1:
        return None

    def listed(paths: Collection[str]) -> str:
        names = [os.path.relpath(path, source.name) for path in islice(paths, _LISTED)]
        return ", ".join(names) + (
            f" and {len(paths) - _LISTED} more" if len(paths) > _LISTED else ""
        )

    return f"Files: {listed(read)}." + (f" Not read: {listed(others)}." if others else "")


def _single_file(source: DataSource) -> str:
    if suffix(source.name) not in READERS:
        raise UserError(f"{source.name}: a data file's name ends in {FORMATS}.")
    if source.config:
        raise UserError(f"{source.name} is one file, so leave out --dataset-config.")
    named = splits_named_in(without_suffix(os.path.basename(source.name)), source.splits)
    if source.strict:
        choose_split(source, named)
    return source.name


def _config_folder(source: DataSource) -> str:
    if not source.config:
        return source.name
    folder = os.path.join(source.name, source.config)
    if not os.path.isdir(folder):
        inside = [entry.name for entry in os.scandir(source.name) if entry.is_dir()]
        hint = suggest(source.config, inside)
        raise UserError(f"--dataset-config: {source.name} has no folder '{source.config}'.{hint}")
    return folder


def _split_of(path: str, folder: str, source: DataSource) -> str | None:
    named = splits_named_in(without_suffix(os.path.relpath(path, folder)), source.splits)
    if "train" in named and len(named) > 1:
        raise UserError(
            f"The path of {path} names two splits, {named[0]} and {named[1]}. "
            "Rename it, or name the file to read."
        )
    return named[-1] if named else None


def _readable(paths: list[str]) -> list[str]:
    """Return the paths, or raise if one cannot be read or seems to be a copy of another."""
    first_with_stem: dict[str, str] = {}
    for path in paths:
        if suffix(path) not in (*READERS, *AUDIO):
            raise UserError(f"{path} cannot be read. Save it as one of {FORMATS}, or move it away.")
        if (other := first_with_stem.setdefault(without_suffix(path), path)) != path:
            raise UserError(
                f"{other} and {os.path.basename(path)} may hold the same rows. "
                "Name the file to read, or rename one to read both."
            )
    return paths


def _candidates(top: str, task: str) -> list[str]:
    paths = []
    for folder, children, names in os.walk(top, followlinks=True):
        visible = (child for child in children if not child.startswith((".", "__")))
        children[:] = sorted(child for child in visible if not _leads_back(folder, child))
        data = (name for name in sorted(names) if name[0] != "." and not _NOT_DATA.fullmatch(name))
        paths += [os.path.join(folder, name) for name in data]
    if task != "asr":
        return [path for path in paths if suffix(path) in (*READERS, *_UNREAD)]
    tables = [path for path in paths if suffix(path) in READERS and suffix(path) != ".txt"]
    if os.path.isdir(os.path.join(top, "clips")):  # Common Voice's other tables repeat these
        splits = [p for p in tables if os.path.basename(p) in ("train.tsv", "dev.tsv", "test.tsv")]
        tables = splits or tables
    return tables or [path for path in paths if suffix(path) in AUDIO]


def _leads_back(folder: str, child: str) -> bool:
    """Say whether `child` is a link back to a folder on the way here.

    Its rows would be read again and again.
    """
    path = Path(folder, child)
    return path.is_symlink() and any(map(path.samefile, Path(os.path.abspath(path)).parents))
