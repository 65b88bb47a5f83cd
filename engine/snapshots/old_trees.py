"""Finds the folders in which 0.1.0 ran an attempt, where a crash may have left its results."""

from __future__ import annotations

import os

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.record import Record


def old_trees(deck: DeckFolder, record: Record) -> dict[int, str]:
    """Return the folder of each ended attempt that still has one, by the attempt's number."""
    found: dict[int, str] = {}
    if record.spec.snapshot is None:
        return found
    for attempt in record.attempts:
        folder = JobFolder(deck, record.id).attempt(attempt.number)
        # Later releases make a scratch folder, which spares us a look at the project's disk.
        if attempt.ended_at and attempt.token and not os.path.isdir(folder.scratch):
            for place in (
                folder.file("tree"),
                f"{record.spec.snapshot[0]}/.git/gpudeck/{attempt.token}",
            ):
                if os.path.isdir(place):
                    found[attempt.number] = place
    return found
