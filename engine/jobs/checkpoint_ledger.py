"""Keeps what was known of each save while an attempt ran, as logs and jobs may be deleted.

attempt-N/
  saves            a line for each save that the supervisor saw, and a last one if it missed none
  removed-rivals   when other jobs ran that may have written there, and whose logs are now gone
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from gpudeck.engine.jobs.folder import AttemptFolder

_COMPLETE = "complete"


class Save(NamedTuple):
    """Holds one version of a checkpoint, and how strongly the job and its rivals claim it."""

    path: str
    modified: float
    own_claim: int
    rival_claim: int | None  # None if it had no rival

    @property
    def is_own(self) -> bool:
        return self.rival_claim is None or self.own_claim > self.rival_claim


class CheckpointLedger:
    """Holds the last save of each path that one attempt saw."""

    def __init__(self, folder: AttemptFolder) -> None:
        self._saves, self._removed = folder.file("saves"), folder.file("removed-rivals")
        entries = list(_entries(self._saves))
        self.is_complete = _COMPLETE in entries
        self.saves = {entry[0]: Save(*entry) for entry in entries if entry != _COMPLETE}
        self._has_gaps = False

    def add(self, save: Save) -> None:
        if self.saves.get(save.path) != save:
            self.saves[save.path] = save
            self._has_gaps |= not _append(self._saves, save)

    def complete(self) -> None:
        """Record that a save which is not listed by now is not the attempt's."""
        if not self._has_gaps:
            _append(self._saves, _COMPLETE)

    def add_removed_rival(self, started: float, ended: float) -> None:
        _append(self._removed, [started, ended])

    def removed_rival_ran_at(self, moment: float) -> bool:
        return any(started <= moment <= ended for started, ended in _entries(self._removed))


def _append(path: str, entry: object) -> bool:
    with suppress(OSError):
        with open(path, "a") as file:
            file.write(f"\n{json.dumps(entry)}")  # apart from one that a full disk cut short
        return True
    return False


def _entries(path: str) -> Iterator[Any]:
    with suppress(OSError), open(path, "rb") as file:
        for line in file:
            with suppress(ValueError):
                yield json.loads(line)
