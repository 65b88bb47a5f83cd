"""Keeps the process list in order, with a cursor that stays on its process."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.engine.model.gpu_activity import ListedProcess
from gpudeck.widgets.gpus.process_order import ORDERS, Entry, arrange


class ProcessCursor:
    """Holds the rows of the list, how they are arranged, and which one is chosen."""

    def __init__(self) -> None:
        self.order, self.reverse, self.tree = next(iter(ORDERS)), False, False
        self.entries: list[Entry] = []
        self.place = 0
        self._processes: Sequence[ListedProcess] = ()

    @property
    def process(self) -> ListedProcess | None:
        """The process under the cursor."""
        return self.entries[self.place].process if self.entries else None

    def show(self, processes: Sequence[ListedProcess]) -> None:
        self._processes = processes
        self.rearrange()

    def rearrange(self) -> None:
        """List the rows anew. If the chosen process has gone, the cursor keeps its place."""
        chosen = self.process
        self.entries = arrange(self._processes, self.order, reverse=self.reverse, tree=self.tree)
        rows = [(entry.process.pid, entry.process.gpu) for entry in self.entries]
        if chosen and (chosen.pid, chosen.gpu) in rows:
            self.place = rows.index((chosen.pid, chosen.gpu))
        self.move(0)

    def move(self, rows: int) -> None:
        self.place = max(0, min(self.place + rows, len(self.entries) - 1))

    def next_order(self) -> None:
        names = list(ORDERS)
        self.order, self.reverse = names[(names.index(self.order) + 1) % len(names)], False
        self.rearrange()
