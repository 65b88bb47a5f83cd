"""Infers the state of another host's job, whose daemon may be gone and its record out of date."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gpudeck.common.units import format_duration
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.model.state import STARTED, WAITING, outcome_of
from gpudeck.engine.store.sharing.change_log import is_shared
from gpudeck.engine.targets.table import target_named

MOST_PARENTS = 16  # the most parents worth reading over NFS to learn whether a job is blocked
SILENCE = 600.0  # a supervisor writes its status twice a minute at least


def with_inferred_state(deck: DeckFolder, record: Record) -> Record:
    """Return the record in the state that the job's folder shows it to be in.

    This is only for showing: what becomes of the job is for its own host to decide.
    """
    record = replay(deck, record)
    if record.state in STARTED and record.spec.submitter:
        folder = AttemptFolder.latest(deck, record)
        status = folder.status()
        heard = status.time if status else record.attempt.started_at
        if result := folder.result():
            result = target_named(record.spec.options.target).reconcile(deck, record, result)
            record = transitions.conclude(record, result)
        # Of a shared deck's cluster job, some daemon asks the cluster, which may have suspended it.
        elif time.time() - heard > SILENCE and not (record.remote and is_shared(deck)):
            silent = format_duration((time.time() - heard) // SILENCE * SILENCE)
            reason = f"no word from it for {silent}; is {deck.host} down?"
            return record._replace(state="lost", reason=reason, ended_at=heard)
    if record.state in WAITING:
        with suppress(FileNotFoundError):  # its host reads the request before it starts anything
            when = os.path.getmtime(f"{deck.requests}/cancel-{record.id}")
            return transitions.stop(record, "cancel", when)
    if record.state == "queued" and record.remote and len(record.spec.parents) <= MOST_PARENTS:
        found = filter(None, (JobFolder(deck, parent).read() for parent in record.spec.parents))
        states = {p.id: outcome_of(p.state, p.reason) for p in (replay(deck, p) for p in found)}
        if (settled := transitions.settle(record, states, time.time())).state == "blocked":
            return settled
    return record
