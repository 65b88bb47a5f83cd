"""Opens a data file as text, through its compression, and names the place of any damage."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.files import BOM_SIZE, explain_read_errors, not_text, open_regular
from gpudeck.common.units import format_size

MAX_LINE = 64 << 20  # characters, which is also the limit for one row of a JSON array
COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstd", ".zstd": "zstd"}


def lines_of(path: str) -> Iterator[str]:
    """Yield a file's lines."""
    with _opened(path) as file:
        number = 0
        try:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), ""), 1):
                if "\0" in line:  # as where a download left a hole
                    raise UserError(
                        f"{path}:{number}: this is not UTF-8 text, as it holds a zero byte. "
                        "Remove that, or save the file as UTF-8."
                    )
                if len(line) > MAX_LINE:
                    raise UserError(
                        f"{path}:{number}: this line is longer than {format_size(MAX_LINE)}. "
                        "Put each row on a line of its own, or name a JSON array .json."
                    )
                yield line.removeprefix("\ufeff")  # each part of a joined file may have one
        except UnicodeDecodeError as error:  # in the block that follows the lines read so far
            raise not_text(path, number + error.object.count(b"\n", 0, error.start) + 1) from None


def blocks_of(path: str) -> Iterator[str]:
    """Yield a file's text in pieces that need not end with a line."""
    with _opened(path) as file:
        lines = 0
        try:
            for block in iter(partial(file.read, 1 << 20), ""):
                lines += block.count("\n")
                yield block
        except UnicodeDecodeError as error:
            raise not_text(path, lines + error.object.count(b"\n", 0, error.start) + 1) from None


@contextmanager
def _opened(path: str) -> Iterator[io.TextIOWrapper]:
    codec = COMPRESSED.get(os.path.splitext(path)[1].lower())
    with explain_read_errors(path), open_regular(path) as file:
        try:
            stream = io.BufferedReader(_unpacking(file, codec)) if codec else file
            yield io.TextIOWrapper(stream, json.detect_encoding(stream.peek()[:BOM_SIZE]))
        except Exception as error:  # each format has errors of its own
            if not codec or isinstance(error, UserError):
                raise
            raise UserError(
                f"{path} is damaged or cut short ({error}). Copy or compress it again."
            ) from None


def _unpacking(file: io.BufferedReader, codec: str) -> Any:
    if codec == "zstd":
        return import_module("pyarrow").CompressedInputStream(file, codec)
    return import_module(codec).open(file)
