"""The disk that a job's output takes, and which of its checkpoints may go."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpudeck.common.units import format_size, plural


class DiskUse(NamedTuple):
    """The room that one job's output takes. Links in it are not followed."""

    ref: str
    name: str
    output: str | None
    bytes: int | None  # None if there is no output, or it is gone
    complete: bool = True  # False if a part was unreadable, or time ran out

    @property
    def size(self) -> str:
        """The bytes as people read them, or "" if they are unknown."""
        if self.bytes is None:
            return ""
        return f"{'' if self.complete else 'over '}{format_size(self.bytes)}"


class SavedCheckpoint(NamedTuple):
    """One checkpoint in a run's output."""

    path: str
    bytes: int
    modified: float
    kept: str | None  # why it stays, or None if it goes


class Trim(NamedTuple):
    """The checkpoints of one run, as they are to be trimmed or as they were."""

    ref: str
    name: str
    output: str | None
    checkpoints: tuple[SavedCheckpoint, ...] = ()
    reason: str | None = None  # why the run is left alone

    @property
    def going(self) -> list[SavedCheckpoint]:
        return [each for each in self.checkpoints if each.kept is None]

    def to_json(self) -> dict[str, Any]:
        listed = [{"path": c.path, "bytes": c.bytes, "kept": c.kept} for c in self.checkpoints]
        return {**self._asdict(), "checkpoints": listed}


def going(trims: Iterable[Trim]) -> tuple[int, int]:
    """Count the checkpoints that go, and their bytes."""
    sizes = [each.bytes for trim in trims for each in trim.going]
    return len(sizes), sum(sizes)


def amount(trims: Iterable[Trim]) -> str:
    """Say what goes, like `4 checkpoints (12.9G)`."""
    count, size = going(trims)
    return f"{plural(count, 'checkpoint')} ({format_size(size)})"


def total_use(uses: Iterable[DiskUse]) -> int:
    """Add up outputs, counting once one that several jobs share or that lies in another."""
    total, outer = 0, "\0"
    for folder, size in sorted({f"{u.output}/": u.bytes for u in uses if u.bytes}.items()):
        if not folder.startswith(outer):
            total, outer = total + size, folder
    return total
