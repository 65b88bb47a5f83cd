"""Makes way for an export, as swift refuses a folder that exists."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic


@contextmanager
def replacing(folder: Path) -> Iterator[None]:
    """Clear the folder for an export, and afterwards note the files that the export left.

    It is deleted if it is as the last export left it, and is otherwise moved aside.
    """
    note = folder.with_name(f".{folder.name}.files")
    try:
        if os.path.lexists(folder):
            _clear(folder, note)
    except OSError as error:
        raise UserError(f"Cannot replace {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # without the note, the folder is kept
            write_atomic(str(note), _listing(folder))


def _clear(folder: Path, note: Path) -> None:
    ours = note.is_file() and note.read_bytes() == _listing(folder).encode()
    if ours and not folder.is_symlink():
        shutil.rmtree(folder)
        return
    names = (f"{folder}.kept-{number}" for number in itertools.count(1))
    os.rename(folder, kept := next(name for name in names if not os.path.lexists(name)))
    print(f"gpudeck: {folder} is not as an export left it, so it is now {kept}.", file=sys.stderr)


def _listing(folder: Path) -> str:
    found = {str(path.relative_to(folder)): path.lstat() for path in (folder, *folder.rglob("*"))}
    return json.dumps({n: (s.st_size, s.st_mtime_ns) for n, s in found.items()}, sort_keys=True)
