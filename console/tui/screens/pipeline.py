"""Shows what waits for what in a job's group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding

from gpudeck.common.errors import UserError
from gpudeck.console.tui.screens.job_actions import JobActionsScreen
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.wait import Wait
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.pipeline.panel import PipelinePanel
from gpudeck.widgets.pipeline.steps import Pipeline

if TYPE_CHECKING:
    from gpudeck.console.tui.monitor import QueueState


class PipelineScreen(JobActionsScreen):
    """Keeps a pipeline up to date. The keys for jobs act on the step under the cursor."""

    BINDINGS: ClassVar[Keys] = [
        key("enter", "pipeline.details", "Details; on a sweep, unfold or fold", "details")
    ]

    def __init__(self, row: JobRow) -> None:
        super().__init__()
        self._row = row
        self._panel = PipelinePanel("Pipeline", row)
        self._feed = self.feed(self._fetch, self._panel.show, None)
        self._waits: Mapping[str, Sequence[Wait]] = {}
        self._refs = {row.ref}  # of its jobs, and of those that they wait for
        self._read_at: object = None

    def panels(self) -> ComposeResult:
        yield self._panel

    @property
    def job(self) -> JobRow | None:
        state = (step := self._panel.step) and step.state
        return next(job for job in step.jobs if job.state == state) if step else None

    @property
    def chosen(self) -> Sequence[JobRow]:
        return step.jobs if (step := self._panel.step) else []

    def hint(self, binding: Binding) -> str:
        if binding.id == "pipeline.fold":
            return binding.description if self.job and self.job.sweep else ""
        return super().hint(binding)

    def queue_changed(self, queue: QueueState) -> None:
        self._feed.poke()

    def on_pipeline_panel_moved(self) -> None:
        self.show_hints()

    def _fetch(self) -> Pipeline | None:
        if not (queue := self.app.monitor.queue):
            return None
        members = self._members(queue.rows)
        if _version(queue.rows, members) != self._read_at:
            self._read_waits(members)
            self._refs.update(self._other_points(queue.rows))
            members = self._members(queue.rows)
            self._read_at = _version(queue.rows, members)
        return Pipeline(members, self._waits)

    def _members(self, rows: Sequence[JobRow]) -> list[JobRow]:
        return [row for row in rows if row.ref in self._refs]

    def _other_points(self, rows: Sequence[JobRow]) -> list[str]:
        """List the rest of each sweep outside the group, so that one point is not taken for all."""
        linked = (row for row in self._members(rows) if row.sweep)
        own = self._row.group
        sweeps = {(row.group, row.sweep) for row in linked if not own or row.group != own}
        return [row.ref for row in rows if row.sweep and (row.group, row.sweep) in sweeps]

    def _read_waits(self, members: Sequence[JobRow]) -> None:
        own = (row for row in members if row.ref in self._waits)
        for row in (self._row, *own):
            try:
                self._waits = self.app.deck.dependencies(row.ref)
                break
            except UserError:  # it has been removed, and another of its jobs will do
                continue
        distinct = {id(waits): waits for waits in self._waits.values()}.values()
        self._refs = {*self._waits, *(ref for each in distinct for w in each for ref in w.refs)}

    async def action_details(self) -> None:
        from gpudeck.console.tui.screens.details import DetailsScreen

        if (step := self._panel.step) and step.is_sweep:
            self._panel.action_fold()
        elif self.job:
            await self.app.push_screen(DetailsScreen(self.job))


def _version(rows: Sequence[JobRow], members: Sequence[JobRow]) -> object:
    """Return what changes when a job is added, or waits for another; progress does not."""
    return len(rows), [(row.id, row.state, row.reason) for row in members]
