"""Tells waiting jobs when a job outside the deck, such as `slurm:4411`, has ended."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import OUTSIDE, Record
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.jobs.transitions import awaited_outside
from gpudeck.engine.lookup.sources import job_sources
from gpudeck.engine.model.state import ENDED, State, outcome_of
from gpudeck.engine.store.queries import waiting_for

INTERVAL = 1.0


class OutsideParents(DaemonStep):
    """Looks at the awaited jobs in a thread, as their source may be slow to answer."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._revision: int | None = None
        self._waiting: list[Record] = []
        self._ended: dict[str, State] = {}  # found by the thread
        self._thread: threading.Thread | None = None
        self._looked_at = 0.0

    def advance(self, this: Pass) -> None:
        store = this.store
        if self._revision != store.revision:
            queued = store.records(f"{waiting_for([OUTSIDE])} AND state = 'queued'")
            self._waiting, self._revision = list(filter(awaited_outside, queued)), store.seal()
        if not self._waiting:
            return
        this.again_within(INTERVAL)
        ended, self._ended = self._ended, {}
        news = (
            (r, {ref: ended[ref] for ref in awaited_outside(r) if ref in ended})
            for r in self._waiting
        )
        store.save_all(r._replace(outside={**r.outside, **new}) for r, new in news if new)
        idle = not (self._thread and self._thread.is_alive())
        if idle and not ended and time.monotonic() - self._looked_at >= INTERVAL / 2:
            self._looked_at = time.monotonic()
            awaited = {ref: r for r in self._waiting for ref in awaited_outside(r)}
            self._thread = threading.Thread(target=self._look, args=(awaited,), daemon=True)
            self._thread.start()

    def forget(self) -> None:
        self._revision = None

    def _look(self, awaited: Mapping[str, Record]) -> None:
        ended = {}
        for ref, waiter in awaited.items():
            with suppress(UserError, OSError):  # it is asked again
                if state := _outcome(self._deck, ref, waiter):
                    ended[ref] = state
        if ended:
            self._ended = ended
            wake.wake(self._deck)


def _outcome(deck: DeckFolder, ref: str, waiter: Record) -> State | None:
    """Return how the named jobs ended, or None while one may yet run.

    The source is asked as the waiter's own shell would ask it, and seldom once the wait is long.
    """
    name, _, label = ref.rpartition(":")
    if deck.visitor and name == "pid":  # a process of the deck's own host, which we cannot see
        return None
    if (source := job_sources(deck).get(name)) is None:
        return "lost"
    environment = ShellEnvironment.load(deck, waiter.spec.submitter or "").environment
    source.look(max(2.0, (time.time() - waiter.submitted_at) / 4), [label], environment)
    states = {_end_of(record) for record in source.records_named(label)}
    if states - ENDED or (not states and source.problem()):
        return None
    return min(states - {"done"}, default="done") if states else "lost"


def _end_of(record: Record) -> State:
    return "failed" if outcome_of(record.state, record.reason) == "diverged" else record.state
