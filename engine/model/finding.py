"""What `doctor` finds."""

from typing import Literal, NamedTuple

Status = Literal["ok", "warning", "fault"]
Verdict = tuple[Status, str, str | None]  # with what was found, and how to mend it


class Finding(NamedTuple):
    """One verdict, under the name of the check that gave it."""

    check: str
    status: Status
    detail: str
    fix: str | None
