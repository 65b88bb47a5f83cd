"""Records the code, configs and data that an attempt ran with, and tells which have changed."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.model.run import from_fields

Role = Literal["batch script", "code", "config", "data", "recipe"]

LARGEST_READ = 16 << 20  # a larger file goes by its size and time
_BLOCK = 1 << 16


class Source(NamedTuple):
    """Holds the state of one file as a run found it."""

    role: Role
    size: int
    modified: int  # in nanoseconds
    digest: str | None  # None for a file that was too large to read

    def differs_from(self, path: str) -> bool:
        """Say whether the file now holds something else. One that is gone tells nothing."""
        with suppress(OSError):
            now = os.stat(path)
            if (now.st_size, now.st_mtime_ns) == (self.size, self.modified):
                return False
            if self.role == "batch script":
                return self.digest != script_digest(path)
            if self.role == "recipe":
                return self.digest != _remembered_recipe(path, now.st_mtime_ns, now.st_ctime_ns)
            if self.digest is None or now.st_size != self.size:
                return True
            return self.digest != _remembered_digest(path, now.st_mtime_ns, now.st_ctime_ns)
        return False


class RunSources(NamedTuple):
    """Holds what one attempt ran with. It is stored in the attempt's `sources`."""

    root: str  # the project's folder, from which files are named
    code: str | None = None  # equal for runs of the same code
    files: Mapping[str, Sequence[Any]] = {}  # the fields of a `Source`, by path
    parents: Mapping[str, int] = {}  # the attempt of each job whose result it followed

    @classmethod
    def load(cls, folder: AttemptFolder) -> RunSources | None:
        with suppress(OSError, TypeError):
            sources: RunSources | None = from_fields(cls, read_json(folder.file("sources")))
            return sources
        return None

    def save(self, folder: AttemptFolder) -> None:
        with suppress(OSError):
            folder.write("sources", self._asdict())

    def changed(self, known: dict[tuple[Any, ...], bool]) -> list[str]:
        """Name the files that have changed. `known` remembers the answers for other runs."""
        names = []
        for path, fields in self.files.items():
            if (key := (path, *fields)) not in known:
                known[key] = Source(*fields[:4]).differs_from(path)
            if known[key]:
                names.append(path.removeprefix(f"{self.root}/"))
        return names


def digest_of(path: str) -> str:
    """Return a digest of a file."""
    with open(path, "rb") as file:
        return digest_of_blocks(iter(lambda: file.read(_BLOCK), b""))


def digest_of_blocks(blocks: Iterable[bytes]) -> str:
    """Return a digest of bytes. Two checksums spare every supervisor the megabytes of OpenSSL."""
    crc, adler = 0, 1
    for block in blocks:
        crc, adler = zlib.crc32(block, crc), zlib.adler32(block, adler)
    return f"{crc:08x}{adler:08x}"


def script_digest(path: str) -> str:
    """Return a digest of a batch script without its directives, as resources decide no result."""
    with open(path, "rb") as file:
        lines = file.read().removeprefix(b"\xef\xbb\xbf").splitlines()
    body = [line for line in lines if not line.startswith(b"#SBATCH") or b"--export" in line]
    return f"{zlib.crc32(b' '.join(body)):08x}"


def recipe_digest(path: str) -> str:
    """Return a digest of the values in a backend's config, as its comments decide no result."""
    from gpudeck.backends.protocol.documents import load

    try:
        return digest_of_blocks([ascii(load(path, as_written=True)).encode()])
    except UserError:
        return digest_of(path)


@lru_cache(maxsize=256)
def _remembered_recipe(path: str, modified: int, changed: int) -> str:
    return recipe_digest(path)


@lru_cache(maxsize=4096)
def _remembered_digest(path: str, modified: int, changed: int) -> str:
    return digest_of(path)
