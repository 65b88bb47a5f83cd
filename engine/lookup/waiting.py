"""Waits for jobs to end, and keeps a daemon running meanwhile."""

from __future__ import annotations

import time
from collections.abc import Callable

from gpudeck.engine.lookup.job_view import remote_rows
from gpudeck.engine.lookup.sources import Patience, read_again
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import STARTED, WAITING
from gpudeck.engine.store.queries import in_states
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import FoundJob
from gpudeck.engine.wake import ensure_daemon

_UNSETTLED = STARTED | (WAITING - {"blocked"})


def wait_for(
    store: Store,
    where: str,
    elsewhere: list[FoundJob],
    timeout: float | None,
    warn: Callable[[str], None],
) -> list[JobRow]:
    """Return the rows of these jobs once each has ended or is blocked, or raise TimeoutError."""
    unsettled = f"({where}) AND {in_states(_UNSETTLED)}"
    started, checked, patience = time.monotonic(), None, Patience()
    held = _held(store, where)
    while True:
        here = store.read(lambda reader: reader.any(unsettled))
        elsewhere = read_again(store.deck, elsewhere, patience.max_age)
        if not (here or any(job.record.state in _UNSETTLED for job in elsewhere)):
            rows = store.read(lambda reader: reader.rows(where))
            return rows + remote_rows(elsewhere)
        waited = time.monotonic() - started
        if here and (checked is None or waited > checked + 2):
            ensure_daemon(store.deck, unless_stopped=checked is not None)
            checked, before, held = waited, held, _held(store, where)
            for reason in held.keys() - before.keys():
                warn(f"#{held[reason]}: {reason}. This waits until it is released or cancelled.")
        if timeout is not None and waited >= timeout:
            raise TimeoutError(f"The jobs have not ended after {timeout:g} s.")
        time.sleep(min(0.25, 0.01 + waited / 50) + len(elsewhere) / 2000)


def _held(store: Store, where: str) -> dict[str, int]:
    """Return the first of these jobs that is held for each reason, as a failing sweep's are."""
    rows = store.read(lambda reader: reader.select("id, reason", f"({where}) AND state = 'held'"))
    return {reason.rstrip("."): job for job, reason in reversed(rows) if reason}
