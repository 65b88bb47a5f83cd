"""What a run left behind, and what sets two runs apart."""

from typing import Any, NamedTuple


class RunCheckpoint(NamedTuple):
    """One set of weights that a run saved, or that lies in its output."""

    path: str
    bytes: int
    modified: float
    step: int | None = None
    metric: str | None = None  # the run's selected one, or else its loss
    score: float | None = None  # of that metric, at that very step
    best: bool = False
    note: str | None = None  # such as "unfinished"


class Difference(NamedTuple):
    """One thing that two runs have different values of. None stands for a run that lacks it."""

    name: str
    first: Any
    second: Any


class FileDiff(NamedTuple):
    """One file that differs between two runs."""

    path: str  # from the project's root
    lines: tuple[str, ...] = ()  # the hunks of a unified diff, with secrets masked
    note: str | None = None  # why there are no lines


class RunDiff(NamedTuple):
    """What changed from one run to another."""

    first: str  # the jobs, as `#3 name`
    second: str
    params: tuple[Difference, ...]
    options: tuple[Difference, ...]  # the command and the job options
    environment: tuple[Difference, ...]  # the commit, Python, the host, GPUs and the driver
    packages: tuple[Difference, ...]
    files: tuple[FileDiff, ...]
    gaps: tuple[str, ...]  # what could not be compared, and why
