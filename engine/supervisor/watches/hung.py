"""Warns of a run that has gone without a step for far longer than it ever has."""

from __future__ import annotations

from collections.abc import Iterator

from gpudeck.common.units import format_duration
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.watch import Moment

_FAR_LONGER = 4
_WHEN_IDLE = 0.2  # of the least wait: an evaluation that is not announced still computes


class HungWatch:
    """Warns once the steps have stood still for too long, and for `least` seconds at least."""

    def __init__(self, job: int, least: float) -> None:
        self._job, self._least = job, least

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        steps, progress = moment.steps, moment.summary.progress
        if not (steps.counting and progress):
            return
        # The CPU time of srun's tasks is out of sight, and a wait for a disk may be a long save.
        may_work = any(each.name == "srun" or each.state == "D" for each in moment.members)
        is_idle = moment.idle >= self._least * _WHEN_IDLE and not may_work
        least = self._least * (_WHEN_IDLE if is_idle else 1)
        if steps.overdue > max(least, _FAR_LONGER * steps.longest_pause):
            still = format_duration(steps.still // 60 * 60 or least)  # so that it changes seldom
            longest = format_duration(max(1, steps.longest_pause))
            yield JobWarning(
                "hung",
                f"No step for {still} since step {progress.step:,}; its longest pause before was "
                f"{longest}. `gpudeck stack {self._job}` shows where it is, and --hang-timeout "
                "ends such a job.",
            )
