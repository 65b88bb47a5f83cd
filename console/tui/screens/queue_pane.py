"""Joins the queue to the deck: reads the figures that it shows, and remembers how it is set."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from gpudeck.console.tui.background import Feed
from gpudeck.console.tui.base_app import BaseApp
from gpudeck.console.tui.remembered import REMEMBERED, recall, remember
from gpudeck.engine.model.figures import Figure, Order, Ranking, Values
from gpudeck.engine.model.job import JobRow
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.queue.arrangement import Fold
from gpudeck.widgets.queue.panel import QueuePanel

if TYPE_CHECKING:
    from gpudeck.engine.deck import FigureReader

_Cells = tuple[Mapping[str, Values], Mapping[Fold, Ranking]]
_FIRST_ORDER = 1.0  # seconds of reading before a long queue is sorted by what is known


class QueuePane(QueuePanel):
    """Reads no figure until a column, a sweep in view or the order needs one."""

    app: BaseApp
    BINDINGS: ClassVar[Keys] = [
        key("|", "queue.columns", "Choose columns: any parameter, metric or usage figure"),
        key(">", "queue.sort_by", "Sort by any parameter, metric or usage figure"),
    ]

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        # Sorting a long queue must not hold up the cells in view.
        self._cells_feed = Feed(self, self._fetch_cells, self._take_cells, 2.0)
        self._order_feed = Feed(self, self._fetch_order, self._take_order, 3.0)
        self._cells: _Cells = {}, {}
        self._patience = _FIRST_ORDER
        self._changed: set[str] = set()  # the fields that the user has set in this console
        self._has_warned = self._has_all = False
        self._put_off: set[Feed[Any]] = set()

    def on_mount(self) -> None:
        self.app.actions.run(partial(recall, self.app.deck.folder.home), self._take_recalled)

    def on_unmount(self) -> None:
        self._cells_feed.stop()
        self._order_feed.stop()

    def _take_recalled(self, fields: dict[str, Any]) -> None:
        if new := self._differing({k: v for k, v in fields.items() if k not in self._changed}):
            super().adjust(**new)

    def _differing(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in fields.items() if k in REMEMBERED and v != getattr(self.view, k)}

    def adjust(self, **changes: Any) -> None:
        if new := self._differing(changes):
            self._changed.update(new)
            save = partial(remember, self.app.deck.folder.home, new)
            self.app.actions.run(save, failed=self._warn_once)
        super().adjust(**changes)

    def _warn_once(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            why, home = getattr(error, "strerror", error), self.app.deck.folder.home
            message = f"The queue's look lasts only until you quit. Cannot write in {home}: {why}."
            self.app.tell(message, severity="warning")

    def show(self, rows: Sequence[JobRow], now: float, finish_time: float | None = None) -> None:
        super().show(rows, now, finish_time)
        # The first rows are only the recent ones, and half a sweep cannot be ranked.
        if not self._has_all and (queue := self.app.monitor.queue) and queue.complete:
            self._has_all = True
            for feed in self._put_off:
                self._wake(feed)

    def want_cells(self) -> None:
        self._wake(self._cells_feed)

    def want_order(self) -> None:
        self._wake(self._order_feed)

    def _wake(self, feed: Feed[Any]) -> None:
        if self._has_all:
            feed.start()
            feed.poke()
        else:
            self._put_off.add(feed)

    @cached_property
    def _cell_reader(self) -> FigureReader:
        return self.app.monitor.figures()

    @cached_property
    def _order_reader(self) -> FigureReader:
        return self.app.monitor.figures()

    def _fetch_cells(self) -> _Cells | None:
        (rows, near, sweeps), view, reader = self.wanted, self.view, self._cell_reader
        rankings = reader.rankings({fold: [rows[at] for at in sweeps[fold]] for fold in sweeps})
        shown = (*view.columns, view.order, *(f for r in rankings.values() for f in r.results))
        scores = any(isinstance(each, Figure) and each.kind == "score" for each in shown)
        cells = reader.values([rows[at] for at in near], scores=scores), rankings
        if cells == self._cells:
            return None
        self._cells = cells
        return cells

    def _take_cells(self, cells: _Cells) -> None:
        self.show_figures(*cells)

    def _fetch_order(self) -> Order | None:
        figure, until = self.view.order, time.monotonic() + self._patience
        by = figure if isinstance(figure, Figure) else None

        def go_on() -> bool:
            return self.view.order == figure and time.monotonic() < until and self.is_attached

        order = self._order_reader.order(by, self.rows, go_on, again=self.view.ranked is None)
        # Each new order lists every row anew, so there are ever fewer of them.
        self._patience = 2 * self._patience if order and order.unread else _FIRST_ORDER
        return order

    def _take_order(self, order: Order) -> None:
        self.show_order(order)
        if order.unread:
            self._order_feed.poke()

    async def action_columns(self) -> None:
        from gpudeck.console.tui.screens.columns import ColumnsScreen

        await self.app.push_screen(ColumnsScreen(self, sorting=False))

    async def action_sort_by(self) -> None:
        from gpudeck.console.tui.screens.columns import ColumnsScreen

        await self.app.push_screen(ColumnsScreen(self, sorting=True))
