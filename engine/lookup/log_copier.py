"""Copies a log file as it grows."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from gpudeck.common.secrets import MASK

CHUNK = 1 << 20


class LogCopier:
    """Copies a log as it grows, with the job's secrets masked."""

    def __init__(
        self, path: str, lines: int | None, secrets: Sequence[str], write: Callable[[bytes], object]
    ) -> None:
        self._path, self._write = path, write
        self._secrets = [os.fsencode(secret) for secret in secrets]
        self._offset = 0 if lines is None else _start_of_last(path, lines)
        self._held = b""

    def copy(self, *, final: bool) -> None:
        """Write what was added since the last call. With `final`, hold nothing back."""
        if os.path.exists(self._path):
            with open(self._path, "rb") as log:
                if os.fstat(log.fileno()).st_size < self._offset:  # the job truncated it
                    self._offset = 0
                log.seek(self._offset)
                while data := log.read(CHUNK):
                    self._offset += len(data)
                    self._emit(self._held + data)
        if final:
            self._write(self._held)
            self._held = b""

    def _emit(self, data: bytes) -> None:
        for secret in self._secrets:
            data = data.replace(secret, MASK.encode())
        # Hold back an ending that may be the start of a secret.
        starts = (n for s in self._secrets for n in range(1, len(s)) if data.endswith(s[:n]))
        cut = len(data) - max(starts, default=0)
        self._write(data[:cut])
        self._held = data[cut:]


def _start_of_last(path: str, lines: int) -> int:
    """Return the offset at which a file's last lines start."""
    if not os.path.exists(path):
        return 0
    with open(path, "rb") as log:
        size = log.seek(0, os.SEEK_END)
        end = size - 1  # a final newline ends the last line, and starts none
        while lines and end > 0:
            start = log.seek(max(0, end - CHUNK))
            data = log.read(end - start)
            while lines and (found := data.rfind(b"\n")) >= 0:
                data, lines = data[:found], lines - 1
                size = start + found + 1
            end = start
    return 0 if lines else size
