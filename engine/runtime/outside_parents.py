"""Tells waiting jobs when a job outside the deck, such as `slurm:4411`, has ended or is blocked."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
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
        self._found: dict[str, State | None] = {}  # by the thread
        self._thread: threading.Thread | None = None
        self._looked_at = 0.0

    def advance(self, this: Pass) -> None:
        store = this.store
        if self._revision != store.revision:
            records = store.records(waiting_for([OUTSIDE]))
            self._waiting, self._revision = list(filter(_is_watching, records)), store.seal()
        if not self._waiting:
            return
        this.keep_alive = True  # nothing else would tell a blocked job that its parent may run
        this.again_within(INTERVAL)
        found, self._found = self._found, {}
        store.save_all(_with_news(r, found) for r in self._waiting if _is_news(r, found))
        idle = not (self._thread and self._thread.is_alive())
        if idle and not found and time.monotonic() - self._looked_at >= INTERVAL / 2:
            self._looked_at = time.monotonic()
            self._thread = threading.Thread(target=self._look, args=(self._waiting,), daemon=True)
            self._thread.start()

    def forget(self) -> None:
        self._revision = None

    def _look(self, waiting: Sequence[Record]) -> None:
        found = {}
        for ref, waiter in {ref: r for r in waiting for ref in awaited_outside(r)}.items():
            with suppress(UserError, OSError):  # it is asked again
                found[ref] = _outcome(self._deck, ref, waiter)
        if any(_is_news(record, found) for record in waiting):
            self._found = found
            wake.wake(self._deck)


def _is_watching(record: Record) -> bool:
    """Say whether news from outside could move a job on."""
    if record.state == "blocked":
        return "blocked" in record.outside.values()
    return record.state == "queued" and bool(awaited_outside(record))


def _is_news(record: Record, found: Mapping[str, State | None]) -> bool:
    refs = found.keys() & awaited_outside(record)
    return any(found[ref] != record.outside.get(ref) for ref in refs)


def _with_news(record: Record, found: Mapping[str, State | None]) -> Record:
    states = {**record.outside, **{r: found[r] for r in awaited_outside(record) if r in found}}
    return record._replace(outside={ref: state for ref, state in states.items() if state})


def _outcome(deck: DeckFolder, ref: str, waiter: Record) -> State | None:
    """Return how the named jobs ended, "blocked" if one cannot run, or None while one may.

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
    if "blocked" in states:
        return "blocked"
    if states - ENDED or (not states and source.problem()):
        return None
    return min(states - {"done"}, default="done") if states else "lost"


def _end_of(record: Record) -> State:
    return "failed" if outcome_of(record.state, record.reason) == "diverged" else record.state
