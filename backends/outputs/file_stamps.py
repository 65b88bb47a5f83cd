"""Tells whether a file is still as a job wrote it, and deletes only those that are.

A small file is known by its content, so it is recognised after any copy. A large one is known by
its size and time, since reading weights again would slow every save. A copy that resets the time
therefore leaves a large file in doubt, and what is in doubt is never deleted.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

SMALL = 16 << 20
_BYTECODE = "__pycache__"  # left by loading a model that has code of its own


def stamp(path: Path) -> str | None:
    """Return a text that changes when the file does, or None if it cannot be read."""
    try:
        status = path.lstat()
        if stat.S_ISLNK(status.st_mode):
            return f"link {os.readlink(path)}"
        if stat.S_ISDIR(status.st_mode):
            return None if os.listdir(path) else "empty folder"
        if stat.S_ISREG(status.st_mode) and status.st_size <= SMALL:
            return f"sha256 {hashlib.sha256(path.read_bytes()).hexdigest()[:32]}"
        return f"size {status.st_size} at {status.st_mtime_ns}"
    except OSError:
        return None


def stamps(folder: Path, skip: Callable[[str], bool] = lambda name: False) -> dict[str, str]:
    """Stamp each of `files_in(folder, skip)`."""
    return {name: found for name in files_in(folder, skip) if (found := stamp(folder / name))}


def files_in(folder: Path, skip: Callable[[str], bool] = lambda name: False) -> Iterator[str]:
    """Name the files, links and empty folders at any depth, less the top-level ones to `skip`."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name != _BYTECODE and not skip(entry.name):
            is_folder = entry.is_dir(follow_symlinks=False)
            inner = list(files_in(Path(entry.path))) if is_folder else []
            yield from [f"{entry.name}/{name}" for name in inner] or [entry.name]


def is_unchanged(path: Path, written: str | None) -> bool:
    """Say whether a file certainly still matches its stamp."""
    return written is not None and stamp(path) == written


def is_changed(path: Path, written: str | None) -> bool:
    """Say whether it is certainly not what was written. A file in doubt is neither."""
    now = stamp(path)
    if now is None or written is None:
        return True
    return now.partition(" at ")[0] != written.partition(" at ")[0]


def remove_unchanged(folder: Path, written: Mapping[str, str]) -> None:
    """Delete the files that still match their stamps, and the folders that this empties."""
    # The names come from the folder, so neither a record nor a link can lead outside it.
    for name in list(files_in(folder)):
        if name in written and is_unchanged(path := folder / name, written[name]):
            if written[name] == "empty folder":
                path.rmdir()
            else:
                path.unlink()
            for parent in Path(name).parents[:-1]:
                remove_if_empty(folder / parent)


def remove_if_empty(folder: Path) -> None:
    """Remove a folder that holds nothing, or only Python's bytecode."""
    with suppress(OSError):
        if os.listdir(folder) == [_BYTECODE]:
            shutil.rmtree(folder / _BYTECODE)
        folder.rmdir()
