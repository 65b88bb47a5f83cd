"""Measures the room that a run's checkpoints take, and the room that is left for more."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.jobs.provenance import disk_space
from gpudeck.engine.model.run import RunSummary

_MOST_FOLLOWED = 200
_EVERY = 5.0  # seconds, when no checkpoint is new


class Saves(NamedTuple):
    """Holds what an attempt has saved so far. Sizes are bytes."""

    made: int
    kept: int  # how many of the latest ones in a row are still there
    size: int  # of the newest
    free: int
    folder: str


class SavesMeter:
    """Follows the checkpoints that a summary names in turn. It may hang on their disk."""

    def __init__(self) -> None:
        self.saves: Saves | None = None
        self._paths: list[str] = []
        self._made = self._size = 0
        self._measured = 0.0

    def measure(self, summary: RunSummary, now: float) -> None:
        if not (path := summary.checkpoint):
            return
        if path not in self._paths:
            self._paths = [*self._paths[-_MOST_FOLLOWED:], path]
            self._made += 1
        elif now - self._measured < _EVERY:
            return
        if self.saves is None or self.saves.made != self._made:
            self._size = _size_of(path)
        self._measured, folder = now, os.path.dirname(path)
        there = (os.path.exists(each) for each in reversed(self._paths))
        kept = next((n for n, exists in enumerate(there) if not exists), len(self._paths))
        free, total = disk_space(folder)
        # Some mounts of object stores give their size as 0.
        self.saves = Saves(self._made, kept, self._size, free or 0, folder) if total else None


def _size_of(path: str) -> int:
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    size = 0
    for file in inside if os.path.isdir(path) else [path]:
        with suppress(OSError):  # a run deletes old checkpoints while we look
            size += os.lstat(file).st_size
    return size
