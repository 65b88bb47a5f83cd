"""Tells by content whether a data set is the same as before, without parsing it."""

from __future__ import annotations

import hashlib
import os
from functools import lru_cache, partial

from gpudeck.backends.data.datasets_library import open_hosted
from gpudeck.backends.data.folders import data_files
from gpudeck.backends.data.rows import is_hosted, parts_of
from gpudeck.backends.data.source import DataSource
from gpudeck.common.files import explain_read_errors, open_regular


def content_digest(source: DataSource) -> str:
    """Return a digest of the files that hold the wanted split. Touching them changes nothing."""
    digest = hashlib.sha256()
    for whole, _ in parts_of(source):
        if is_hosted(whole):
            paths = [file["filename"] for file in open_hosted(whole).cache_files]
        else:
            paths = data_files(whole)
        for path in paths:
            with explain_read_errors(path):
                status = os.stat(path)
                stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                digest.update(_file_digest(os.path.abspath(path), stamp))
    return digest.hexdigest()[:32]


@lru_cache(maxsize=1 << 16)
def _file_digest(path: str, stamp: tuple[int, ...]) -> bytes:
    """Read a file once for as long as its `stamp` stays the same."""
    digest = hashlib.sha256()
    with open_regular(path) as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            digest.update(block)
    return digest.digest()
