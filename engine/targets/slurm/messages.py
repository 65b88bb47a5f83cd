"""What the daemon asks of Slurm, and what comes back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gpudeck.engine.targets.slurm.client import SlurmError


class SbatchCall(NamedTuple):
    token: str
    tasks: int


class FieldChange(NamedTuple):
    """To a field of `ClusterSubmission`, which is stored once Slurm has made the same change."""

    field: Literal["cancelled", "held", "nice"]
    value: int


class JobUpdate(NamedTuple):
    change: FieldChange
    ids: tuple[str, ...]  # Slurm's

    def request(self) -> SlurmRequest:
        (field, value), ids = self.change, ",".join(self.ids)
        if field == "cancelled":
            return SlurmRequest(self, ["scancel", *self.ids])
        if field == "held":
            return SlurmRequest(self, ["scontrol", "uhold" if value else "release", ids])
        return SlurmRequest(self, ["scontrol", "update", f"JobId={ids}", f"Nice={value}"])


CANCEL = FieldChange("cancelled", True)
Purpose = SbatchCall | JobUpdate


class SlurmRequest(NamedTuple):
    purpose: Purpose
    command: Sequence[str]
    script: str = ""
    environment: Mapping[str, str] | None = None
    umask: int = -1


class SlurmReply(NamedTuple):
    purpose: Purpose
    time: float
    output: str
    error: SlurmError | None
