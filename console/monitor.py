"""Watches the queue and the machine for every screen, and says when a job fails."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpudeck.common.memory import SystemMemory
from gpudeck.common.units import format_size
from gpudeck.console.feed import Feed
from gpudeck.console.screens.base import DeckScreen
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import State
from gpudeck.widgets.bars import Overview

if TYPE_CHECKING:
    from gpudeck.console.root import ConsoleApp
    from gpudeck.engine.deck import Deck

_BAD_ENDS = ("failed", "lost")


class Snapshot(NamedTuple):
    rows: Sequence[JobRow] = ()
    counts: Mapping[State, int] = {}
    finish_time: float | None = None
    notice: str | None = None
    whole: bool = False  # the first holds only recent jobs, so that it comes quickly


class Monitor:
    def __init__(self, app: ConsoleApp, deck: Deck, title: str) -> None:
        self.queue: Snapshot | None = None
        self.gpus: GpuReport | None = None
        self.memory: SystemMemory | None = None
        self.cluster: Cluster | None = None
        self._app, self._deck, self._title = app, deck, title
        self._watch = deck.watch()
        self._fetched: Snapshot | None = None
        self._failures: set[tuple[str, int]] = set()
        self._queue_feed = Feed(app, self._fetch_queue, self._take_queue, 1.0)
        self._machine_feed = Feed(app, self._fetch_machine, self._take_machine, 2.0)

    def start(self) -> None:
        self._queue_feed.start()
        # Loading the driver would delay the first rows, but must not wait for a store that hangs.
        self._app.set_timer(0.4, self._machine_feed.start)
        self._app.set_interval(1, self._tick)

    def stop(self) -> None:
        self._queue_feed.stop()
        self._machine_feed.stop()

    def look_again(self) -> None:
        """After an action, whose effect takes the daemon a moment."""
        self._queue_feed.poke()
        self._app.set_timer(0.25, self._queue_feed.poke)

    def overview(self) -> Overview:
        queue, memory = self.queue or Snapshot(), self.memory
        ram = memory and f"{format_size(memory.used)}/{format_size(memory.total)}"
        troubles = {"The queue": self._queue_feed.trouble, "The GPUs": self._machine_feed.trouble}
        warnings = [f"{what}: {trouble}" for what, trouble in troubles.items() if trouble]
        return Overview(
            self._title, time.time(), queue.counts, ram, next(iter(warnings), queue.notice)
        )

    @property
    def _screens(self) -> list[DeckScreen]:
        stack = self._app.screen_stack
        return [screen for screen in stack if isinstance(screen, DeckScreen) and screen.is_mounted]

    def _tick(self) -> None:
        for screen in self._screens:
            screen.tick()

    def _fetch_queue(self) -> Snapshot | None:
        before = self._fetched
        rows: Sequence[JobRow] | None = self._watch.poll() if before else self._watch.recent()
        if rows is None:
            rows, counts = (before or Snapshot())[:2]
        else:
            counts = Counter([row.state for row in rows])
        now = Snapshot(rows, counts, self._watch.finish_time, self._watch.notice, bool(before))
        if before and now.rows is before.rows and now[2:] == before[2:]:
            return None
        self._fetched = now
        return now

    def _take_queue(self, snapshot: Snapshot) -> None:
        before, self.queue = self.queue, snapshot
        for screen in self._screens:
            screen.queue_changed(snapshot)
            screen.tick()
        if not snapshot.whole:  # the rest is read once these are on the screen
            self._app.call_after_refresh(self._machine_feed.start)
            self._app.call_after_refresh(self._queue_feed.poke)
        failed = {(row.ref, row.attempt): row for row in snapshot.rows if row.state in _BAD_ENDS}
        if before and before.whole:
            self._announce([row for key, row in failed.items() if key not in self._failures])
        self._failures = set(failed)

    def _announce(self, failed: Sequence[JobRow]) -> None:
        if not failed:
            return
        first, more = failed[0], len(failed) - 1
        title = f"#{first.ref} {first.name} {'failed' if first.state == 'failed' else 'was lost'}"
        reason = first.reason or "Its details may say why."
        self._app.tell(reason, title + f", and {more:,} more" * bool(more), "error")
        self._app.bell()

    def _fetch_machine(self) -> tuple[GpuReport, SystemMemory, Cluster | None]:
        deck = self._deck
        return deck.gpu_report(), deck.memory(), deck.cluster() if deck.uses_slurm() else None

    def _take_machine(self, machine: tuple[GpuReport, SystemMemory, Cluster | None]) -> None:
        self.gpus, self.memory, self.cluster = machine
        for screen in self._screens:
            screen.gpus_changed(self.gpus)
