"""Measures how long an attempt has run, not counting the time that it was paused."""

from __future__ import annotations

import time


class Stopwatch:
    """Counts the seconds since it was made, with and without its pauses."""

    def __init__(self) -> None:
        self.paused_for = 0.0  # in the pauses that are over
        self._started = time.monotonic()
        self._paused_at: float | None = None

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    @property
    def since_start(self) -> float:
        return time.monotonic() - self._started

    @property
    def elapsed(self) -> float:
        return (self._paused_at or time.monotonic()) - self._started - self.paused_for

    def toggle(self, since: float | None = None) -> None:
        """Begin a pause, now or at an earlier monotonic time, or end the current one."""
        if self._paused_at is None:
            self._paused_at = since or time.monotonic()
        else:
            self.paused_for += time.monotonic() - self._paused_at
            self._paused_at = None
