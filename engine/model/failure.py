"""What can be done about a job that failed: other options to retry it with, or a line to edit."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Remedy(NamedTuple):
    """The options that follow the advice on one job's failure, or why there are none."""

    ref: str
    name: str
    attempt: int  # the one that failed
    changes: Mapping[str, Any] = {}  # as `edit` takes them
    words: tuple[str, ...] = ()  # each change, like `--time 2h → 4h`
    warnings: tuple[str, ...] = ()  # what queuing the changed job would warn of
    reason: str | None = None  # why there is nothing to apply


class SourceLine(NamedTuple):
    """A place in one of the user's files."""

    path: str  # absolute
    line: int  # from 1
