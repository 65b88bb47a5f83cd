"""Draws a job's stacks, with equal ones grouped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.engine.model.stack import Frame, Stack, StackGroup, grouped
from gpudeck.widgets.drawing.text import Line, clean, ending, notice, paragraph
from gpudeck.widgets.panel import Panel


class JobStacks(NamedTuple):
    """Holds a job's stacks, or else why there are none."""

    stacks: Sequence[Stack]
    live: bool = True  # and not those with which it stalled
    problem: str = ""


class StacksPanel(Panel):
    """Shows each group's calls, innermost first, with the user's own code picked out."""

    def __init__(self, job: str) -> None:
        super().__init__("Stacks")
        self._job = job
        self._found = JobStacks((), problem="Reading the stacks…")

    def show(self, found: JobStacks) -> None:
        self._found = found
        self.redraw()

    def caption(self) -> Line:
        return [(clean(self._job), "")]

    def status(self) -> Line:
        found = self._found
        return [("live" if found.live else "when it stalled", "muted")] if found.stacks else []

    def content(self, width: int, height: int) -> list[Line]:
        if not self._found.stacks:
            return notice(self._found.problem, width, height)
        groups = grouped(self._found.stacks)
        return [line for group in groups for line in (*_lines(group, width), [])][:-1]


def _lines(group: StackGroup, width: int) -> list[Line]:
    first, own = group.stacks[0], group.stacks[0].own_frames
    title: Line = [(group.who, "error bold" if group.odd else "primary bold")]
    title += [("  apart from the other ranks", "error")] if group.odd else []
    lines = [[*title, (clean(f"  {group.where}"), "muted")]]
    lines += [_frame(frame, width, is_own=frame in own) for frame in first.frames]
    return lines + (paragraph(first.problem, width, "warning") if first.problem else [])


def _frame(frame: Frame, width: int, *, is_own: bool) -> Line:
    function, place = clean(frame.function), clean(f"{frame.short_file}:{frame.line}")
    room = max(20, width - len(function) - 6)
    place = ending(place, room)
    if is_own:
        return [(f"> {place} in ", ""), (function, "bold")]
    return [(f"  {place} in {function}", "muted")]
