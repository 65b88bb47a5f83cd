"""Remembers how growing files grew, which dates the lines of a log that has no times."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

_INTERVAL = 0.05
_REMEMBERED = 6000  # five minutes of a file that grows all the time


class FileGrowth:
    """Notes the time and size of some files whenever it finds them changed."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._sizes = {path: deque([(0.0, 0)], _REMEMBERED) for path in paths}
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def follow(self) -> None:
        """Look at the files many times a second, in a thread, until `stop`."""

        def look_often() -> None:
            while not self._stopped.wait(_INTERVAL):
                self.look()

        with suppress(RuntimeError):  # at the process limit, the callers' own looks must do
            threading.Thread(target=look_often, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def look(self) -> dict[str, int]:
        """Note the files as they are now, and return their sizes."""
        with self._lock:
            for path, sizes in self._sizes.items():
                with suppress(OSError):
                    status = os.stat(path)
                    if status.st_size != sizes[-1][1]:
                        sizes.append((status.st_mtime, status.st_size))
            return {path: sizes[-1][1] for path, sizes in self._sizes.items()}

    def sizes_at(self, moment: float) -> dict[str, int]:
        """Return how much of each file is known to have been written before a time."""
        with self._lock:
            return {
                path: next((size for at, size in reversed(sizes) if at < moment), sizes[0][1])
                for path, sizes in self._sizes.items()
            }
