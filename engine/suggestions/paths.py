"""Completes the last part of a path."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import islice

from gpudeck.engine.model.suggestion import MOST, Suggestion

_MOST_SORTED = 5000  # of the names that fit; typing more finds the rest


def entries(typed: str, cwd: str, wants_file: Callable[[str], bool]) -> list[Suggestion]:
    """List the folders, and the wanted files, whose paths begin with the typed text.

    Each is written as it was begun, and a folder ends in a slash. Case counts only if the text has
    a capital. Hidden names wait for their dot.
    """
    if typed in ("~", ".."):
        return [Suggestion(f"{typed}/")]
    start = typed.rpartition("/")[2]
    above = typed.removesuffix(start)
    exact = start != start.lower()

    def fits(entry: os.DirEntry[str]) -> bool:
        name = entry.name if exact else entry.name.lower()
        if not name.startswith(start) or (not start and name.startswith((".", "__pycache__"))):
            return False
        return wants_file(entry.name) or _is_folder(entry)

    try:
        with os.scandir(absolute(above, cwd)) as listing:
            found = list(islice(filter(fits, listing), _MOST_SORTED))
    except (OSError, ValueError):
        return []
    found.sort(key=lambda entry: (not entry.name.startswith(start), entry.name.lower()))
    return [
        Suggestion(_written(above, entry.name) + "/" * _is_folder(entry)) for entry in found[:MOST]
    ]


def absolute(path: str, cwd: str) -> str:
    """Return the path that a job in this folder would open."""
    return os.path.join(cwd, os.path.expanduser(path))


def shortened(path: str, cwd: str) -> str:
    """Write an absolute path from this folder, if it lies inside."""
    return _written("", path.removeprefix(cwd.rstrip("/") + "/"))


def _written(above: str, name: str) -> str:
    is_mistaken = not above and name.startswith(("~", "-"))  # for a home, or for a flag
    return f"./{name}" if is_mistaken else above + name


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False
