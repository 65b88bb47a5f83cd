"""Lets the user search for a column to show or take away, or to sort the queue by."""

from __future__ import annotations

from gpudeck.console.tui.background import Feed
from gpudeck.console.tui.base_app import BaseApp
from gpudeck.console.tui.screens.command_palette import PaletteScreen
from gpudeck.engine.model.figures import Figure
from gpudeck.widgets.queue.chooser import column_choices, order_choices
from gpudeck.widgets.queue.panel import QueuePanel


class ColumnsScreen(PaletteScreen):
    """Offers the figures of the jobs in view and of the newest, which it reads as it opens."""

    app: BaseApp

    def __init__(self, queue: QueuePanel, *, sorting: bool) -> None:
        super().__init__("Sort by" if sorting else "Show or hide a column", ())
        self._queue, self._list = queue, order_choices if sorting else column_choices
        self._jobs = [*queue.in_view, *reversed(queue.rows)]
        self._figures: list[Figure] | None = None
        self._change = self._narrow
        self._feed = Feed(self, self._fetch, self._take, None)

    def on_mount(self) -> None:
        self._narrow("")
        self._feed.start()

    def on_unmount(self) -> None:
        self._feed.stop()

    def _fetch(self) -> list[Figure]:
        return self.app.monitor.figures().offered(self._jobs)

    def _take(self, figures: list[Figure]) -> None:
        self._figures = figures
        self._narrow(self._input.value)

    def _narrow(self, text: str) -> None:
        queue = self._queue
        self._choices.offer(self._list(queue.view, self._figures or (), text.strip(), queue.adjust))
        self._choices.narrow(text)

    def _run(self, text: str) -> None:
        """Make the choice. One that was typed ahead of the list waits for it."""
        queue, choices, listed = self._queue, self._choices, self._list

        def choose(figures: list[Figure]) -> None:
            choices.offer(listed(queue.view, figures, text.strip(), queue.adjust))
            choices.narrow(text)
            if choices.chosen:
                choices.chosen.run()

        if self._figures is None and text.strip():
            self.app.actions.run(self._fetch, choose)
        else:
            super()._run(text)
