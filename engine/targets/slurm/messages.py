"""Defines the requests that the daemon sends to Slurm, and their replies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gpudeck.engine.targets.slurm.client import SlurmError
from gpudeck.engine.targets.slurm.queries import compact_ids


class SbatchCall(NamedTuple):
    """Identifies one call of sbatch, by the token of its jobs."""

    token: str
    tasks: int
    lane: str = ""  # their target, whose calls are made one after another


class FieldChange(NamedTuple):
    """A new value for a field of `ClusterSubmission`, stored once Slurm has made the change."""

    field: Literal["cancelled", "held", "nice"]
    value: int


class JobUpdate(NamedTuple):
    """One change to make to several jobs that are in Slurm."""

    change: FieldChange
    ids: tuple[str, ...]  # Slurm's

    @property
    def lane(self) -> None:
        """Changes wait for one another, and for no sbatch."""
        return None

    def request(self) -> SlurmRequest:
        """Return the command that makes the change."""
        (field, value), compact = self.change, compact_ids(self.ids)
        if field == "cancelled":
            return SlurmRequest(self, ["scancel", *compact])
        ids = ",".join(compact)
        if field == "held":
            return SlurmRequest(self, ["scontrol", "uhold" if value else "release", ids])
        return SlurmRequest(self, ["scontrol", "update", f"JobId={ids}", f"Nice={value}"])


CANCEL = FieldChange("cancelled", True)
Purpose = SbatchCall | JobUpdate


class SlurmRequest(NamedTuple):
    """A command for the worker to run, and what it is for."""

    purpose: Purpose
    command: Sequence[str]
    script: str = ""
    environment: Mapping[str, str] | None = None
    umask: int = -1
    cwd: str = "/"


class SlurmReply(NamedTuple):
    """The output of a request's command, or its error."""

    purpose: Purpose
    time: float
    output: str
    error: SlurmError | None
