"""Defines a watch, and what it is shown of its attempt about once a second."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.supervisor.watches.saves import Saves
from gpudeck.engine.supervisor.watches.steps import Steps


class Moment(NamedTuple):
    """Holds what is known of a running attempt at one time."""

    seconds: float  # how long it has run, without its pauses
    summary: RunSummary
    members: Sequence[Process]
    memory: int
    gpus: Sequence[Gpu]  # those that it was given
    other_gpus: Sequence[Gpu] = ()  # those that it was not given, and has a process on
    steps: Steps = Steps()
    idle: float = 0.0  # how long it has been silent, with no use of a CPU or GPU
    saves: Saves | None = None


class Watch(Protocol):
    """Follows one attempt. It runs in the supervisor's main loop, so it must never block."""

    def look(self, moment: Moment) -> Iterable[JobWarning]:
        """Return the warnings that hold now."""
