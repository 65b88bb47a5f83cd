"""Lists the metric files and checkpoints in a run's folder, however crowded it is."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.readers.files.checkpoints import (
    STATE_FILE,
    Checkpoint,
    is_checkpoint_name,
    saved_at,
    step_in,
)
from gpudeck.engine.readers.files.metric_files import kind_of

_DEEPEST = 8
_NOT_OUTPUT = frozenset(("wandb", "__pycache__", "node_modules", "site-packages", "venv"))


class FoundFile(NamedTuple):
    """A metric file or a state file in a run's folder."""

    modified: float
    path: str
    kind: str  # a source: "state", or a key of metric_files.OPENERS


class FolderScan(NamedTuple):
    """What a run's folder held at one moment. The files are in order of age, oldest first."""

    files: list[FoundFile]
    checkpoints: list[Checkpoint]
    entries: int = 0  # how many were looked at


def scan_folder(root: str) -> FolderScan:
    """List the metric files and checkpoints below a folder."""
    files: list[FoundFile] = []
    checkpoints: list[Checkpoint] = []
    folders, seen = deque([(root, 0)]), 0
    while folders:
        folder, depth = folders.popleft()
        for entry in _entries(folder):
            seen += 1
            with suppress(OSError):  # a run deletes old checkpoints while we look
                name, is_folder = entry.name, entry.is_dir()
                if is_checkpoint_name(name, folder=is_folder):
                    checkpoints.append(Checkpoint(entry.path, step_in(name), saved_at(entry.path)))
                    if is_folder:
                        state = os.path.join(entry.path, STATE_FILE)
                        files.append(FoundFile(os.stat(state).st_mtime, state, "state"))
                elif not is_folder:
                    if kind := "state" if name == STATE_FILE else kind_of(name):
                        files.append(FoundFile(entry.stat().st_mtime, entry.path, kind))
                elif depth < _DEEPEST and _may_hold_output(entry):
                    folders.append((entry.path, depth + 1))
    return FolderScan(sorted(files), checkpoints, seen)


def _may_hold_output(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    return not (name.startswith((".", "tmp-")) or name in _NOT_OUTPUT or entry.is_symlink())


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries
