"""What the daemon asks of Slurm, and what comes back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gpudeck.engine.targets.slurm.client import SlurmError


class Submission(NamedTuple):
    token: str
    tasks: int


class Change(NamedTuple):
    """To a field of `ClusterSubmission`, which is stored once Slurm has made the same change."""

    field: Literal["cancelled", "held", "nice"]
    value: int


class Adjustment(NamedTuple):
    change: Change
    ids: tuple[str, ...]  # Slurm's

    def order(self) -> Order:
        (field, value), ids = self.change, ",".join(self.ids)
        if field == "cancelled":
            return Order(self, ["scancel", *self.ids])
        if field == "held":
            return Order(self, ["scontrol", "uhold" if value else "release", ids])
        return Order(self, ["scontrol", "update", f"JobId={ids}", f"Nice={value}"])


CANCEL = Change("cancelled", True)
Purpose = Submission | Adjustment


class Order(NamedTuple):
    purpose: Purpose
    command: Sequence[str]
    script: str = ""
    environment: Mapping[str, str] | None = None
    umask: int = -1


class Answer(NamedTuple):
    purpose: Purpose
    time: float
    output: str
    error: SlurmError | None
