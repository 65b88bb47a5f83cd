"""Runs a job on the caller's terminal. The caller waits its turn, and is then the supervisor."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.model.state import NOT_SCHEDULED, WAITING
from gpudeck.engine.probes.processes import own_identity
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.supervisor.attempt import Supervisor
from gpudeck.engine.supervisor.site import Site
from gpudeck.engine.targets.base import SubmitContext
from gpudeck.engine.wake import ensure_daemon


def run_on_terminal(context: SubmitContext, spec: Spec, say: Callable[[str], None]) -> int:
    """Queue a job, run it here when its turn comes, and return a shell's exit status for it."""
    store = context.store
    job = context.queue([spec._replace(terminal=own_identity())])[0].id
    try:
        record = _await_turn(store, job, say)
    except KeyboardInterrupt:
        with suppress(UserError, transitions.Refused):
            store.write(partial(_cancel, job))
            ensure_daemon(store.deck)
        raise
    if record.state == "running":
        gpus = ",".join(map(str, record.attempt.gpus))
        kind = "simulated GPU" if record.attempt.simulated else "GPU"
        say(f"#{job} has {f'{kind} {gpus}' if gpus else 'no GPU'} until it exits.")
        if result := Supervisor(Site(store.deck, record)).run():
            ensure_daemon(store.deck, unless_stopped=True)
            if result.stopped:
                say(f"#{job} was stopped: {result.stopped.replace('_', ' ')}.")
            if result.signal:
                return 128 + result.signal
            return result.exit_code or (1 if result.stopped else 0)
    say(f"#{job} was cancelled before it started.")
    return 1


def _cancel(job: int, store: Transaction) -> None:
    if record := store.record(job):
        store.save(transitions.stop(record, "cancel", store.now))


def _await_turn(store: Store, job: int, say: Callable[[str], None]) -> Record:
    said, started = NOT_SCHEDULED, time.monotonic()
    while True:
        record = store.read(lambda reader: reader.record(job))
        if record is None:
            raise UserError(f"#{job} was removed before it started.")
        if record.state not in WAITING:
            return record
        waited = time.monotonic() - started
        if record.reason and record.reason != said and waited > 0.5:
            say(f"#{job} is waiting: {(said := record.reason)}")
        if waited > 2:
            ensure_daemon(store.deck, unless_stopped=True)
        time.sleep(min(1.0, 0.02 + waited / 20))
