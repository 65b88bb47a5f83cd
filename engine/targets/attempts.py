"""Sends requests to an attempt's supervisor, and settles an attempt that has none."""

from __future__ import annotations

import os
import time

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import NOBODY, NUDGE, AttemptFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes import processes


def pass_on_requests(deck: DeckFolder, record: Record) -> None:
    """Tell the supervisor what the record asks of it. One elsewhere notices within a second."""
    folder = AttemptFolder.latest(deck, record)
    suspended = record.remote and record.remote.suspended
    changed = folder.request("pause", record.state == "paused" and not suspended)
    if record.stop:
        changed = folder.request(record.stop) or changed
    if supervisor := processes.find_by_identity(folder.claimant()):
        if record.remote is None:  # a cluster stops it on purpose, to suspend the job
            supervisor.wake_if_stopped()
        if changed:
            supervisor.send(NUDGE)


def prevent_start(deck: DeckFolder, record: Record) -> bool:
    """Make sure that an unclaimed attempt never runs. Return False if it is too late."""
    folder = AttemptFolder.latest(deck, record)
    os.makedirs(folder.path, 0o700, exist_ok=True)
    return folder.claim(NOBODY) or folder.claimant() == NOBODY


def result_from_last_status(deck: DeckFolder, record: Record, stopped: str | None = None) -> Status:
    """Build the result of an attempt that left none, from whatever it last reported."""
    last = AttemptFolder.latest(deck, record).status() or Status(0)
    return last._replace(time=time.time(), lost=stopped is None, stopped=stopped, warning=None)
