"""Notices the code, configs and data that were edited since a file's job was queued or ran."""

from __future__ import annotations

from functools import cache

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.staleness import Staleness
from gpudeck.engine.model.state import WAITING
from gpudeck.engine.snapshots.changes import listed
from gpudeck.engine.snapshots.copies import edited_code
from gpudeck.engine.snapshots.sources import RunSources


class Edits:
    """Compares jobs with the files as they are at one submission."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck, self._staleness, self._in_snapshot = deck, Staleness(), cache(edited_code)

    def since(self, record: Record) -> str | None:
        """Say what has changed of that which the job ran with, or is waiting to run with."""
        if record.attempts:
            sources = RunSources.load(AttemptFolder.latest(self._deck, record))
            return self._staleness.edits(sources)
        if record.state in WAITING and record.spec.snapshot:
            names = self._in_snapshot(*record.spec.snapshot)
            return f"{listed(names, 2)} changed" if names else None
        return None
