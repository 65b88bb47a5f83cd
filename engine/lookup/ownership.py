"""Tells which of the checkpoints on the disk a run saved itself."""

from __future__ import annotations

import math
from collections.abc import Callable

from gpudeck.engine.jobs.checkpoint_ledger import CheckpointLedger
from gpudeck.engine.jobs.checkpoint_owners import CheckpointOwners
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.readers.files.checkpoints import Checkpoint
from gpudeck.engine.targets.job_source import FoundJob

_CLOCK_SKEW = 2.0  # seconds


def ownership(found: FoundJob) -> Callable[[Checkpoint], bool]:
    """Return what tells a run's own saves, as only those may be given its scores."""
    record = found.record
    if not found.managed or record.spec.submitter is None:
        return lambda each: True
    owners, folder = CheckpointOwners(found.deck, record), JobFolder(found.deck, record.id)
    attempts = record.attempts[record.first_attempt - 1 :]
    ledgers = [CheckpointLedger(folder.attempt(each.number)).saves for each in attempts]

    def is_own(each: Checkpoint) -> bool:
        saves = [ledger[each.path] for ledger in ledgers if each.path in ledger]
        if saves and record.attempt.ended_at:
            return owners.saver(each) is not None
        # A supervisor may have yet to see this save, and takes no note of one such as `best.pth`.
        spans = ((a.started_at, a.ended_at or math.inf) for a in attempts)
        in_time = any(a - _CLOCK_SKEW <= each.modified <= b + _CLOCK_SKEW for a, b in spans)
        return in_time and all(save.is_own for save in saves[-1:])

    return is_own
