"""Brings a record up to date from its job folder.

A cluster job starts, fails and is retried with no daemon. So the compute node, the daemon and
other login nodes all apply the same transitions to the same files, and agree.
"""

from __future__ import annotations

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder, read_json
from gpudeck.engine.jobs.record import Record, attempt_from_json
from gpudeck.engine.model.state import STARTED, WAITING


def replay(deck: DeckFolder, record: Record) -> Record:
    """Return a cluster job's record, with the starts and results in its folder applied."""
    while record.remote is not None:
        following = JobFolder(deck, record.id).attempt(len(record.attempts) + 1)
        if record.state in STARTED:
            result = AttemptFolder.latest(deck, record).result()
            # After a signal from outside, only the cluster can say what happened.
            if result is None or (result.stopped == "signal" and not result.note):
                break
            record = transitions.conclude(record, result)
        elif start := read_json(following.file("start")):
            cancelled = record.state not in WAITING  # just too late to keep it from starting
            record = transitions.start(record._replace(ready=True), attempt_from_json(start))
            record = record._replace(stop="cancel" if cancelled else None, ended_at=None)
        else:
            break
    return record
