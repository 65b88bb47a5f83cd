"""Watches the queue and the machine for every screen, and says when a job fails."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from textual.app import App
from textual.notifications import SeverityLevel

from gpudeck.common.memory import SystemMemory
from gpudeck.common.units import format_size
from gpudeck.console.tui.background import Feed
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import State
from gpudeck.engine.model.warning import warning_words
from gpudeck.widgets.bars import Overview

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck, FigureReader

_FAILED_STATES = ("failed", "lost")


class QueueState(NamedTuple):
    """Holds the queue as it was last read."""

    rows: Sequence[JobRow] = ()
    counts: Mapping[State, int] = {}
    finish_time: float | None = None
    notice: str | None = None
    complete: bool = False  # the first holds only recent jobs, so that it comes quickly
    troubled: Sequence[JobRow] = ()  # the rows that failed or have warnings


class Listener(Protocol):
    """Receives the monitor's updates. Every full screen is one."""

    def queue_changed(self, queue: QueueState) -> None: ...
    def gpus_changed(self, report: GpuReport) -> None: ...
    def tick(self) -> None: ...


class Monitor:
    """Reads the queue and the machine on threads of their own, and passes on what it finds."""

    def __init__(
        self,
        app: App[None],
        deck: Deck,
        title: str,
        listeners: Callable[[], Sequence[Listener]],
        tell: Callable[[str, str, SeverityLevel], None],
    ) -> None:
        self.queue: QueueState | None = None
        self.gpus: GpuReport | None = None
        self.memory: SystemMemory | None = None
        self.cluster: Cluster | None = None
        self._app, self._deck, self._title = app, deck, title
        self._listeners, self._tell = listeners, tell
        self._watch = deck.watch()
        self._fetched: QueueState | None = None
        self._opened_at = time.time()
        self._failures: set[tuple[str, int]] = set()
        self._warned: set[tuple[str, int, str]] = set()
        self._queue_feed = Feed(app, self._fetch_queue, self._take_queue, 1.0)
        self._sources_feed = Feed(app, self._watch.look, self._take_look, 3.0)
        self._machine_feed = Feed(app, self._fetch_machine, self._take_machine, 2.0)

    def start(self) -> None:
        self._queue_feed.start()
        self._sources_feed.start()
        # Loading the driver would delay the first rows, but must not wait for a store that hangs.
        self._app.set_timer(0.4, self._machine_feed.start)
        self._app.set_interval(1, self._tick)

    def stop(self) -> None:
        self._queue_feed.stop()
        self._sources_feed.stop()
        self._machine_feed.stop()

    def refresh_soon(self) -> None:
        """Read the queue now and again shortly, as an action takes the daemon a moment."""
        self._sources_feed.poke()
        self._queue_feed.poke()
        self._app.set_timer(0.25, self._queue_feed.poke)

    def look_back(self, seconds: float) -> None:
        """List what ended elsewhere within this time too. It may be slow, so a thread calls it."""
        self._watch.look_back(seconds)

    def refresh_gpus(self) -> None:
        """Read the GPUs now."""
        self._machine_feed.poke()

    def passing(self, where: str) -> Container[str]:
        """Return the refs of the jobs that pass a test. It may be slow, so a feed calls it."""
        return self._watch.passing(where)

    def figures(self) -> FigureReader:
        """Make a reader of the figures of the queue's rows, for one feed's use."""
        return self._deck.figures(self._watch)

    def overview(self) -> Overview:
        """Return what the top bar shows."""
        queue, memory = self.queue or QueueState(), self.memory
        ram = memory and f"{format_size(memory.used)}/{format_size(memory.total)}"
        problems = {"The queue": self._queue_feed.problem, "The GPUs": self._machine_feed.problem}
        warnings = [f"{what}: {problem}" for what, problem in problems.items() if problem]
        return Overview(
            self._title, time.time(), queue.counts, ram, next(iter(warnings), queue.notice)
        )

    def _tick(self) -> None:
        for screen in self._listeners():
            screen.tick()

    def _take_look(self, changed: bool) -> None:
        if changed:
            self._queue_feed.poke()

    def _fetch_queue(self) -> QueueState | None:
        before = self._fetched
        rows: Sequence[JobRow] | None = self._watch.poll() if before else self._watch.recent()
        now = before or QueueState()
        if rows is not None:
            troubled = [row for row in rows if row.state in _FAILED_STATES or row.warnings]
            now = QueueState(rows, Counter([row.state for row in rows]), troubled=troubled)
        watch = self._watch
        now = now._replace(
            finish_time=watch.finish_time, notice=watch.notice, complete=bool(before)
        )
        if before and rows is None and now == before:
            return None
        self._fetched = now
        return now

    def _take_queue(self, queue: QueueState) -> None:
        before, self.queue = self.queue, queue
        for screen in self._listeners():
            screen.queue_changed(queue)
            screen.tick()
        if not queue.complete:  # the rest is read once these are on the screen
            self._app.call_after_refresh(self._machine_feed.start)
            self._app.call_after_refresh(self._queue_feed.poke)
        failed = {(r.ref, r.attempt): r for r in queue.troubled if r.state in _FAILED_STATES}
        if before and before.complete:
            new = (row for key, row in failed.items() if key not in self._failures)
            # A cluster's answer comes late, and holds old failures too.
            self._announce([r for r in new if not r.host or (r.ended_at or 0) > self._opened_at])
        self._failures = set(failed)
        self._announce_warnings(queue.troubled, aloud=bool(before and before.complete))

    def _announce_warnings(self, rows: Sequence[JobRow], *, aloud: bool) -> None:
        """Tell of each kind of warning once in an attempt, however often it comes and goes."""
        current = {(row.ref, row.attempt, w.kind): (row, w) for row in rows for w in row.warnings}
        new = [pair for key, pair in current.items() if key not in self._warned]
        self._warned.update(current)
        if new and aloud:
            (row, warning), more = new[0], f", and {len(new) - 1:,} more" if new[1:] else ""
            title = f"#{row.ref} {row.name}: {warning_words([warning])}{more}"
            self._tell(warning.text, title, "warning")

    def _announce(self, failed: Sequence[JobRow]) -> None:
        if not failed:
            return
        first, more = failed[0], len(failed) - 1
        title = f"#{first.ref} {first.name} {'failed' if first.state == 'failed' else 'was lost'}"
        reason = first.reason or "Its details may say why."
        self._tell(reason, f"{title}, and {more:,} more" if more else title, "error")
        self._app.bell()

    def _fetch_machine(self) -> tuple[GpuReport, SystemMemory, Cluster | None]:
        deck = self._deck
        return deck.gpu_report(), deck.memory(), deck.cluster() if deck.uses_cluster() else None

    def _take_machine(self, machine: tuple[GpuReport, SystemMemory, Cluster | None]) -> None:
        self.gpus, self.memory, self.cluster = machine
        for screen in self._listeners():
            screen.gpus_changed(self.gpus)
