"""Shows the logs of several jobs at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult

from gpudeck.console.tui.logs.pane import LogPane
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.console.tui.screens.prompt import log_search
from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.keys import Keys, key

if TYPE_CHECKING:
    from gpudeck.console.tui.monitor import QueueState

_MOST_TILES = 16
_COMFORTABLE_WIDTH, _LEAST_WIDTH, _LEAST_HEIGHT = 90, 30, 4


class TilesScreen(DeckScreen):
    """Shows as many of these jobs' logs as fit, in a grid."""

    DEFAULT_CSS = "TilesScreen { layout: grid; }"
    BINDINGS: ClassVar[Keys] = [
        key("/", "tiles.search", "Search this log", "search"),
        key("z", "tiles.zoom", "Zoom this log", "zoom"),
        key("y", "tiles.copy", "Copy the lines in view"),
    ]

    def __init__(self, jobs: Sequence[JobRow]) -> None:
        super().__init__()
        width, height = self.app.size
        room = max(1, width // _LEAST_WIDTH) * max(1, (height - 2) // _LEAST_HEIGHT)
        self._panes = {job.ref: LogPane("Log") for job in jobs[: min(room, _MOST_TILES)]}
        self._zoomed = False
        if len(self._panes) < len(jobs):
            self.app.tell(f"There is room for {len(self._panes)} of the {len(jobs):,} logs.")

    def panels(self) -> ComposeResult:
        yield from self._panes.values()

    def on_resize(self) -> None:
        width, height = self.app.size
        count = 1 if self._zoomed else len(self._panes)
        needed = -(-count // max(1, (height - 2) // _LEAST_HEIGHT))
        comfortable = min(width // _COMFORTABLE_WIDTH, (count + 1) // 2)
        self.styles.grid_size_columns = max(1, needed, comfortable)

    def queue_changed(self, queue: QueueState) -> None:
        for row in queue.rows:
            if pane := self._panes.get(row.ref):
                pane.follow_job(row)

    @property
    def _pane(self) -> LogPane:
        panes = self._panes.values()
        return next((pane for pane in panes if pane is self.focused), next(iter(panes)))

    async def action_search(self) -> None:
        await self.app.push_screen(log_search(self._pane))

    def action_copy(self) -> None:
        self._pane.copy()

    def action_zoom(self) -> None:
        self._zoomed, current = not self._zoomed, self._pane
        for pane in self._panes.values():
            pane.display = pane is current or not self._zoomed
        self.on_resize()

    async def action_back(self) -> None:
        if self._pane.search:
            self._pane.highlight("")
        else:
            await self.action_leave()

    async def action_leave(self) -> None:
        if self._zoomed:
            self.action_zoom()
        else:
            await super().action_leave()
