"""Asks Slurm, from inside an allocation, when it ends and whether it is already ending."""

from __future__ import annotations

import os
import time
from typing import NamedTuple

from gpudeck.engine.targets.slurm.client import SlurmError, call

_PATIENCE = 10.0
_AGAIN = 30.0  # after a call that failed
_GOING_ON = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "CONFIGURING")


class Standing(NamedTuple):
    """Holds what Slurm says of a job that has started."""

    state: str
    started_at: float | None
    ends_at: float | None  # it moves when the job is suspended, or its limit is changed
    preempted: bool  # it may still be running, in the site's grace time

    @property
    def is_ending(self) -> bool:
        return self.preempted or self.state not in _GOING_ON


def standing(slurm_id: str) -> Standing | None:
    """Return what Slurm says of a job, or None if it cannot say."""
    fields = "--Format=State:|,StartTime:|,EndTime:|,PreemptTime:|"
    command = ["squeue", "--noheader", "--states=all", f"--jobs={slurm_id}", fields]
    try:
        state, *times = call(command, os.environ, timeout=_PATIENCE, shielded=True).split("|")[:4]
        started_at, ends_at, preempted_at = (int(t) if t.isdecimal() else None for t in times)
    except (SlurmError, ValueError):
        return None
    if state == "REVOKED":  # we run on a sibling of the cluster that was asked
        return None
    # A requeued job may keep the time of an earlier preemption.
    preempted = state == "RUNNING" and (preempted_at or 0) >= (started_at or 1)
    return Standing(state, started_at, ends_at, preempted)


class TimeLimit:
    """Says when a job must begin to save. It asks Slurm at first, and again before it says so."""

    def __init__(self, slurm_id: str, warning: float) -> None:
        self._slurm_id, self._warning = slurm_id, warning
        self._ask_at = 0.0
        self.ends_at = float("inf")

    def is_near(self) -> bool:
        if time.time() < self._ask_at:
            return False
        found = standing(self._slurm_id)
        if found is None and self.ends_at == float("inf"):
            self._ask_at = time.time() + _AGAIN
        elif found and found.started_at and found.ends_at:
            self.ends_at = found.ends_at
            self._ask_at = found.ends_at - min(self._warning, (self.ends_at - found.started_at) / 4)
        elif found:
            self._ask_at = float("inf")  # it has no limit
        return time.time() >= self._ask_at and not (found and found.is_ending)
