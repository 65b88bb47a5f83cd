"""Lists the metric files and checkpoints in a run's folder, however crowded it is."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.readers.files.checkpoints import (
    STATE_FILE,
    Checkpoint,
    holds_weights,
    is_checkpoint_name,
    is_named_best,
    saved_at,
    step_in,
)
from gpudeck.engine.readers.files.metric_files import kind_of, possible_kind_of

_DEEPEST = 8
_FEW = 12
_MOST_TABLES = 300
_NOT_OUTPUT = frozenset(("__pycache__", "node_modules", "site-packages", "venv"))


class FoundFile(NamedTuple):
    """A metric file or a state file in a run's folder."""

    modified: float
    path: str
    kind: str  # a source: "state", or a key of metric_files.OPENERS


class FolderScan(NamedTuple):
    """What a run's folder held at one moment. The files are in order of age, oldest first."""

    files: list[FoundFile]
    checkpoints: list[Checkpoint]
    tables: Sequence[FoundFile] = ()  # files that may hold metrics, though their names do not say
    named_best: Sequence[Checkpoint] = ()  # weights with "best" in their names
    entries: int = 0  # how many were looked at

    def same_as(self, other: FolderScan) -> bool:
        return self[:-1] == other[:-1]


class Scanner:
    """Sorts files and folders into a scan."""

    def __init__(self) -> None:
        self._files: set[FoundFile] = set()
        self._tables: set[FoundFile] = set()
        self._checkpoints: list[Checkpoint] = []
        self._named_best: set[Checkpoint] = set()
        self._seen = 0

    def scan(self) -> FolderScan:
        tables, named_best = sorted(self._tables), sorted(self._named_best)
        return FolderScan(sorted(self._files), self._checkpoints, tables, named_best, self._seen)

    def add_folder(self, root: str, *, most: float = math.inf, since: float = 0) -> None:
        """Add what is below a folder, looking at no more than `most` entries.

        Of many folders side by side, those that were last added to before `since` are passed over.
        """
        folders, last = deque([(root, 0)]), self._seen + most
        while folders and self._seen < last:
            (folder, depth), below = folders.popleft(), []
            for entry in _entries(folder):
                if self._seen >= last:
                    break
                with suppress(OSError):  # a run deletes old checkpoints while we look
                    is_open = self.add(entry.path, is_folder=entry.is_dir())
                    if is_open and depth < _DEEPEST and _may_hold_output(entry):
                        below.append(entry)
            for entry in below:
                with suppress(OSError):
                    if not since or len(below) <= _FEW or entry.stat().st_mtime >= since:
                        folders.append((entry.path, depth + 1))

    def add(self, path: str, *, is_folder: bool) -> bool:
        """Add one file or folder, and say whether it is a folder to look into. Raise OSError."""
        self._seen += 1
        name = os.path.basename(path)
        if is_named_best(name, folder=is_folder) and (not is_folder or holds_weights(path)):
            self._named_best.add(Checkpoint(path, step_in(name), saved_at(path)))
        if is_checkpoint_name(name, folder=is_folder):
            self._checkpoints.append(Checkpoint(path, step_in(name), saved_at(path)))
            if is_folder:
                state = os.path.join(path, STATE_FILE)
                self._files.add(FoundFile(os.stat(state).st_mtime, state, "state"))
        elif is_folder and name == "wandb":  # it keeps every run that a project ever made
            for entry in _entries(os.path.realpath(os.path.join(path, "latest-run"))):
                if entry.name.endswith(".wandb"):
                    self.add(entry.path, is_folder=False)
        elif is_folder:
            return True
        elif kind := "state" if name == STATE_FILE else kind_of(name):
            self._files.add(FoundFile(os.stat(path).st_mtime, path, kind))
        elif (kind := possible_kind_of(name)) and len(self._tables) < _MOST_TABLES:
            self._tables.add(FoundFile(os.stat(path).st_mtime, path, kind))
        return False


def scan_folder(root: str) -> FolderScan:
    """List the metric files and checkpoints below a folder."""
    scanner = Scanner()
    scanner.add_folder(root)
    return scanner.scan()


def _may_hold_output(entry: os.DirEntry[str]) -> bool:
    name = entry.name
    return not (name.startswith((".", "tmp-")) or name in _NOT_OUTPUT or entry.is_symlink())


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries
