"""Reads and writes the log from which each host learns which jobs the others have changed.

Its first line names the log and the deck's cluster. Each other line is one transaction, and lists
jobs by id. What became of them is in their folders.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.store.sharing.turn import Turn

POSITION = "log_position"  # the fact that says how far a database has followed the log


class Position(NamedTuple):
    """A place in a deck's log. A deck that is made anew has a log of another name."""

    log: str = ""
    offset: int = 0


class News(NamedTuple):
    """Holds what the log says from some place on."""

    end: Position
    changed: set[int]
    removed: set[int]


def is_shared(deck: DeckFolder) -> bool:
    """Say whether a deck is open to other hosts, as it is from its first cluster job on."""
    return os.path.exists(_path(deck))


def cluster_of(deck: DeckFolder) -> str | None:
    """Return the name of the cluster that a shared deck's jobs are on."""
    with suppress(FileNotFoundError), open(_path(deck), "rb") as file:
        return _header(file.readline())[1]
    return None


def begin(deck: DeckFolder, cluster: str, ids: Iterable[int]) -> Position:
    """Open a deck that has these jobs to the other hosts of a cluster."""
    Turn.create(deck)
    name = os.urandom(8).hex()
    text = f"{name} {cluster}\n".encode() + _line(ids, ())
    write_atomic(_path(deck), text, mode=0o600)
    return Position(name, len(text))


def append(deck: DeckFolder, changed: Iterable[int], removed: Iterable[int]) -> int:
    """Log one transaction, and return the log's new size. Only the turn's holder may."""
    with open(_path(deck), "ab") as file:
        file.write(_line(changed, removed))
        return file.tell()


def read(deck: DeckFolder, since: Position) -> News:
    """Return what was logged after a place, or all if that place is in another log."""
    with open(_path(deck), "rb") as file:
        name = _header(file.readline())[0]
        if name == since.log:
            file.seek(since.offset)
        start = file.tell()
        text = file.read().partition(b"\0")[0]  # on NFS, what is still on its way reads as zeros
    text = text[: text.rfind(b"\n") + 1]
    changed, removed = set[int](), set[int]()
    for line in text.splitlines():
        with suppress(ValueError, TypeError):  # cut short by a full disk, and so not committed
            written, gone = json.loads(line)
            changed.update(written)
            removed.update(gone)
    return News(Position(name, start + len(text)), changed - removed, removed)


def _header(line: bytes) -> tuple[str, str]:
    name, _, cluster = line.decode(errors="replace").rstrip("\n").partition(" ")
    return name, cluster


def _line(changed: Iterable[int], removed: Iterable[int]) -> bytes:
    """Return a transaction's line, after a line break that ends any which was cut short."""
    return f"\n{json.dumps([sorted(changed), sorted(removed)], separators=(',', ':'))}\n".encode()


def _path(deck: DeckFolder) -> str:
    return f"{deck.shared}/changes"
