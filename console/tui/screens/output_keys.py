"""Defines the keys that show a run's checkpoints, and what differs between two runs."""

from __future__ import annotations

from typing import ClassVar

from gpudeck.console.tui.screens.job_actions import JobActionsScreen
from gpudeck.widgets.keys import Keys, key


class OutputKeys(JobActionsScreen):
    """Adds the keys that look at what runs left behind to a screen."""

    BINDINGS: ClassVar[Keys] = [
        key("L", "job.checkpoints", "List the checkpoints, with size, step and score"),
        key("W", "job.diff", "What differs between two marked runs: code, options, packages"),
    ]

    async def action_checkpoints(self) -> None:
        from gpudeck.console.tui.screens.outputs import CheckpointsScreen

        if self.job:
            await self.app.push_screen(CheckpointsScreen(self.job))

    async def action_diff(self) -> None:
        """Compare the two chosen runs, or the one marked run with that under the cursor."""
        from gpudeck.console.tui.screens.outputs import DiffScreen

        jobs = list(self.chosen)
        if len(jobs) == 1 and self.job and self.job.ref != jobs[0].ref:
            jobs.append(self.job)
        if len(jobs) == 2:
            first, second = sorted(jobs, key=lambda job: (job.submitted_at, job.id))
            await self.app.push_screen(DiffScreen(first, second))
        else:
            self.app.tell("Mark two jobs in the queue with Space, to see what differs.")
