"""Tells whether source that a job ran from outside its snapshot was a copy of edited code."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from gpudeck.engine.snapshots.frozen_code import FrozenCode, HookNote
from gpudeck.engine.snapshots.hook import checksum


class LiveCopies:
    """Knows a copy by its text or, as a job may change it on the way, by its name."""

    def __init__(self, frozen: FrozenCode) -> None:
        self._frozen = frozen
        self._known = 0, 0  # how many runs and files were last compared

    def find(self, notes: Iterable[HookNote], edited: Iterable[str]) -> set[str]:
        """Return the edited files of which a copy ran. It may leave out those returned before."""
        ran = [note for note in notes if note.kind == "ran"]
        sources = [name for name in edited if name.endswith(".py")]
        known, self._known = self._known, (len(ran), len(sources))
        if not ran or known == self._known:
            return set()
        return {name for name in sources if self._was_copied(name, ran)}

    def _was_copied(self, name: str, ran: Iterable[HookNote]) -> bool:
        path = f"{self._frozen.root}/{name}"
        if (copy := self._frozen.copy_of(path)) is None or self._frozen.was_written(name):
            return False
        live, queued = _checksum_of(path), _checksum_of(copy)
        return any(
            note.stamp != queued and (note.stamp == live or _module(note.name) == _module(path))
            for note in ran
        )


def _module(path: str) -> str:
    """Return the last part of the name by which a file is imported."""
    return os.path.basename(path.removesuffix("/__init__.py"))


def _checksum_of(path: str) -> int | None:
    with suppress(OSError), open(path, "rb") as file:
        return checksum(file.read())
    return None
