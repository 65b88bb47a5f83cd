"""Reads text as people save it, and writes files that are whole or absent."""

from __future__ import annotations

import io
import json
import os
import stat
from _thread import get_ident
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size

StrPath = str | os.PathLike[str]
MAX_TEXT = 16 << 20
# The bytes that `json.detect_encoding` is given. With more, it takes a binary file for UTF-16, and
# likewise a log that begins with zeros, as one does that was truncated under its writer.
BOM_SIZE = 3


@contextmanager
def explain_read_errors(path: StrPath) -> Iterator[None]:
    """Turn a failure to read the path into a UserError."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", cause="missing_file") from None


def open_regular(path: StrPath) -> io.BufferedReader:
    """Open a file as bytes. Raise OSError for a pipe or a device, which could block for ever."""
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode) and os.fspath(path) != os.devnull:
        file.close()
        raise OSError(0, "it is a pipe or a device, not a file", path)
    return file


def open_text(path: StrPath, errors: str = "replace") -> io.TextIOWrapper:
    """Open a UTF-8 or UTF-16 file of any size as text, with `\\n` ending its lines."""
    file = open_regular(path)
    return io.TextIOWrapper(file, json.detect_encoding(file.peek()[:BOM_SIZE]), errors)


def read_text(path: StrPath, *, limit: int = MAX_TEXT) -> str:
    """Return the text of a file of at most `limit` bytes, or raise a UserError."""
    with explain_read_errors(path), open_text(path, "strict") as file:
        if os.fstat(file.fileno()).st_size > limit:
            size = format_size(limit)
            raise UserError(f"{path} is larger than {size}, the limit for such a file.")
        try:
            return file.read()
        except UnicodeDecodeError as error:
            raise not_text(path, error.object.count(b"\n", 0, error.start) + 1) from None


def not_text(path: StrPath, line: int) -> UserError:
    """Return the error for a line that cannot be decoded."""
    return UserError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.")


def write_atomic(path: StrPath, data: str | bytes, *, mode: int = 0o666) -> None:
    """Replace a file so that a reader sees the old content or the new, never a part."""
    partial = f"{path}.{os.getpid()}-{get_ident()}.tmp"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise
