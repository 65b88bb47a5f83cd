"""Reads a log file by offset, so that its size does not matter."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence

from gpudeck.engine.lookup.log_copier import LogCopier


class LogFile:
    """The `JobLog` of a file. Call `refresh` before reading."""

    def __init__(self, path: str, secrets: Sequence[str] = ()) -> None:
        self.path = path
        self._secret_texts = secrets
        self._secrets = [os.fsencode(secret) for secret in secrets]
        self.size = 0
        self._descriptor: int | None = None
        self._identity: tuple[int, int] | None = None
        self._ending = b""

    def refresh(self) -> bool:
        """Take in what was appended. Return False if the file was cut or replaced.

        It is opened anew, as NFS shows another host's writes promptly only after an open.
        """
        self.close()
        self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        status = os.fstat(self._descriptor)
        identity = (status.st_dev, status.st_ino)
        same = identity == self._identity and self._last_bytes() == self._ending
        self._identity, self.size = identity, status.st_size
        self._ending = self._last_bytes()
        return same

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _last_bytes(self) -> bytes:
        return self.read(max(0, self.size - 64), self.size)

    def read(self, start: int, end: int) -> bytes:
        """Read a range of bytes, with a star for each byte of a secret so that offsets hold."""
        assert self._descriptor is not None
        margin = max(map(len, self._secrets), default=0)
        before = min(start, margin)
        data = os.pread(self._descriptor, before + end - start + margin, start - before)
        for secret in self._secrets:
            data = data.replace(secret, re.sub(rb"[^\n]", b"*", secret))
        return data[before : before + end - start]

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def follow(self, write: Callable[[bytes], object], lines: int | None = None) -> LogCopier:
        return LogCopier(self.path, lines, self._secret_texts, write)
