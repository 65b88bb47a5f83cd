"""Gives a supervisor its part of an allocation that other points share."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.settings.config_file import Settings, read_settings, settings_path
from gpudeck.engine.settings.targets import SlurmConfig, target_config
from gpudeck.engine.supervisor.invocation import Invocation
from gpudeck.engine.targets.slurm.allocation import Allocation, NodeGpus
from gpudeck.engine.targets.slurm.clock import TimeLimit
from gpudeck.engine.targets.slurm.packing.tickets import BEGUN_NOTE
from gpudeck.engine.targets.slurm.verdicts import may_continue

LAST_MOMENT = 10.0  # seconds before the limit, which leave the pack time to requeue itself
_CUT_SHORT = "its allocation ran out, so it starts again in the next"


class PackClock:
    """Follows the allocation's end for all points of one slot, so that each need not ask Slurm."""

    def __init__(self, slurm_id: str, record: Record) -> None:
        config = SlurmConfig()
        with suppress(UserError):
            targets = read_settings(settings_path()).targets
            config = target_config(targets, record.spec.options.target or "slurm")
        self.to_save = TimeLimit(slurm_id, max(config.warning, LAST_MOMENT))
        self.to_stop = TimeLimit(slurm_id, LAST_MOMENT)

    def has_time_for(self, seconds: float) -> bool:
        """Say whether a point of this length could still end."""
        near = [limit.is_near() for limit in (self.to_save, self.to_stop)]
        return not any(near) and time.time() + seconds < self.to_stop.ends_at - LAST_MOMENT


class PackedSite(Allocation):
    """The `Site` of a point. Nothing that it does may touch the allocation's other points.

    The `first` point of a slot has all the time that an allocation can give, so it meets the limit
    as any job does. A later one that runs out of time is not at fault, and starts again.
    """

    def __init__(
        self, deck: DeckFolder, record: Record, node: NodeGpus, *, clock: PackClock, first: bool
    ) -> None:
        super().__init__(deck, record, node)
        self._limit, self._clock, self._first = clock.to_save, clock, first
        if first:
            print(BEGUN_NOTE, flush=True)

    def invocation(self, earlier: RunSummary | None) -> Invocation:
        found = super().invocation(earlier)
        for name in (
            "SLURM_NTASKS",
            "SLURM_NPROCS",
        ):  # or a trainer expects srun to start its ranks
            found.environment.pop(name, None)
        # Under any other name, Lightning would save all points in one folder, named by Slurm's id.
        found.environment["SLURM_JOB_NAME"] = "interactive"
        return found

    def reason_to_stop(self, seconds_run: float) -> str | None:
        if why := super().reason_to_stop(seconds_run):
            return why
        return "preempt" if not self._first and self._clock.to_stop.is_near() else None

    def grace(self, why: str, settings: Settings) -> float:
        return LAST_MOMENT / 2 if why == "preempt" else super().grace(why, settings)

    def send_sigterm(self, members: Sequence[Process]) -> set[int]:
        """Leave the signal to the supervisor, as Slurm would send it to every point."""
        return set()

    def cancel(self) -> bool:
        return False

    def is_ending(self, *, signalled: bool) -> bool:
        """Ask Slurm only after a signal, or each short point would cost a call."""
        return signalled and super().is_ending(signalled=True)

    def final_result(self, result: Status) -> Status:
        unsaved = result.stopped == "continue" and not may_continue(self.record, result.summary)
        if not self._first and (unsaved or result.stopped == "preempt"):
            return result._replace(stopped="preempt", note=_CUT_SHORT)
        return super().final_result(result)
