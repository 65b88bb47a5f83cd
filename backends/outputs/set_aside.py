"""Moves what may not be deleted out of a job's way, to a name that nothing else has."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from gpudeck.backends.outputs.file_stamps import is_unchanged, stamp

_PREVIOUS = ".previous"


def is_previous(name: str) -> bool:
    """Say whether this is the name of a folder that `set_aside` makes."""
    return re.fullmatch(rf"{re.escape(_PREVIOUS)}(-\d+)?", name) is not None


def set_aside(entries: Iterable[Path], output: Path) -> Path | None:
    """Move files and folders into a new `.previous` in `output`, which it returns if any moved."""
    if not (entries := sorted(entries)):
        return None
    (aside := _free(output / _PREVIOUS)).mkdir()
    for entry in entries:
        entry.rename(aside / entry.name)
    print(f"Kept in {aside}: {first_few([entry.name for entry in entries])}.", file=sys.stderr)
    return aside


def replace_file(new: Path, place: Path, written: str | None) -> None:
    """Move a file into place. One that is there and is not as `written` is kept beside it."""
    if os.path.lexists(place) and not any(is_unchanged(place, s) for s in (written, stamp(new))):
        kept = place.rename(_free(place.with_name(f"{place.name}.old")))
        print(f"{place} may hold changes of yours, and is kept as {kept.name}.", file=sys.stderr)
    new.replace(place)


def first_few(names: list[str]) -> str:
    """Join the first three names, and count the rest."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _free(path: Path) -> Path:
    names = (path.with_name(f"{path.name}-{n}") if n > 1 else path for n in count(1))
    return next(name for name in names if not os.path.lexists(name))
