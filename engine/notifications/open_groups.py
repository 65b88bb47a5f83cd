"""Lets a program that queues a group in several goes put off the news that it has ended."""

from __future__ import annotations

import zlib

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.probes.processes import find_by_identity, own_identity


def keep_open(deck: DeckFolder, group: str) -> None:
    """Count the group as unfinished for as long as this process lives."""
    write_atomic(_path(deck, group), own_identity())


def is_open(deck: DeckFolder, group: str) -> bool:
    try:
        with open(_path(deck, group)) as file:
            return find_by_identity(file.read()) is not None
    except FileNotFoundError:
        return False


def _path(deck: DeckFolder, group: str) -> str:
    return deck.runtime(f"open-group-{zlib.crc32(group.encode(errors='replace')):08x}")
