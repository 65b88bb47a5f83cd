"""Says whether a job has stalled, and explains where."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.common.units import format_duration
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Diagnosis, Progress
from gpudeck.engine.model.stack import Stack, StackGroup, grouped
from gpudeck.engine.supervisor.watches.steps import Steps

NO_COUNTER = "no step counter yet, so --hang-timeout cannot guard it"
_MOST_PLACES = 3


class Stall(NamedTuple):
    """Holds what is to be said of a job that has stalled."""

    evidence: str
    advice: str

    def diagnosis(self, record: Record, stacks: Sequence[Stack]) -> Diagnosis:
        """Return the diagnosis, which names the places where the job's processes stood."""
        evidence, advice = self
        if places := _places(stacks, record.spec.options.cwd or "/"):
            evidence += f" {places[0].upper()}{places[1:]}."
            advice = f"`gpudeck stack {record.id}` shows the stacks that it had. {advice}"
        elif stacks:
            evidence += f" Its stacks could not be read. {stacks[0].problem}"
        return Diagnosis("stalled", evidence, None, advice)


def find_stall(
    options: JobOptions, idle: float, steps: Steps, progress: Progress | None
) -> Stall | None:
    """Return the stall, if the job is past either of its timeouts."""
    if options.stall_timeout and idle >= options.stall_timeout:
        return Stall(
            f"Stopped after {format_duration(options.stall_timeout)} silent and idle.",
            "Look for a deadlock or a wait on input, or raise --stall-timeout.",
        )
    if (
        options.hang_timeout
        and progress
        and steps.counting
        and steps.overdue >= options.hang_timeout
    ):
        return Stall(
            f"Stopped after {format_duration(steps.still)} with no step, at step {progress.step}.",
            "Look for ranks that disagree on a collective, a stuck data loader or an endless loop. "
            "If it was at work, raise --hang-timeout.",
        )
    return None


def _places(stacks: Sequence[Stack], cwd: str) -> str:
    """Say who was at which innermost frame of the user's code, or of any if it has none."""
    read = [stack for stack in stacks if stack.frames]
    read = [stack for stack in read if stack.role != "launcher"] or read
    own = [s._replace(frames=(s.own_frames[0],)) for s in read if s.own_frames]
    groups = grouped(own or [stack._replace(frames=stack.frames[:1]) for stack in read])
    return "; ".join(_place(group, cwd) for group in groups[:_MOST_PLACES])


def _place(group: StackGroup, cwd: str) -> str:
    frame = group.stacks[0].frames[0]
    file = frame.short_file.removeprefix(os.path.join(cwd, ""))
    verb = "was" if len(group.stacks) == 1 else "were"
    return f"{group.who} {verb} at {file}:{frame.line} in {frame.function}"
