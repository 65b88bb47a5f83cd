"""Defines how a job's log is read, wherever it is kept."""

from collections.abc import Callable
from typing import Protocol


class LogFollower(Protocol):
    """Copies a log as it grows, with the job's secrets masked."""

    def copy(self, *, final: bool) -> None:
        """Write what was added since the last call. With `final`, hold nothing back."""


class JobLog(Protocol):
    """One attempt's output, read by offset."""

    path: str  # to show to the user
    size: int  # as of the last `refresh`

    def exists(self) -> bool:
        """Say whether anything was written, and has not been deleted since."""

    def refresh(self) -> bool:
        """Take in what was appended. Return False if the log was cut or replaced."""

    def read(self, start: int, end: int) -> bytes:
        """Read a range of bytes, with a star for each byte of a secret so that offsets hold."""

    def follow(self, write: Callable[[bytes], object], lines: int | None = None) -> LogFollower:
        """Return a follower that starts at the log's beginning, or at its last `lines`."""

    def close(self) -> None:
        """Let go of the log until the next `refresh`."""
