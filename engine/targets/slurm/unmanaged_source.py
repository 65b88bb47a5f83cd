"""Gives commands and consoles the user's other Slurm jobs, as the daemon last listed them."""

from __future__ import annotations

import os
from functools import cached_property
from typing import Any

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.targets.slurm.paths import slurm_folder, unmanaged_list
from gpudeck.engine.wake import ensure_daemon


class UnmanagedJobs:
    """The `JobSource` named `slurm`."""

    name = "slurm"
    managed = False
    where_to_change = "Use scontrol."

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self.folder = DeckFolder(slurm_folder(deck))

    def records(self, *, ended_too: bool) -> list[Record]:
        """List all of them, as Slurm forgets a job minutes after its end."""
        return [Record.from_json(entry["record"]) for entry in self._entries.values()]

    def records_between(self, first: int, last: int) -> list[Record]:
        wanted = (entry for job, entry in self._entries.items() if first <= int(job) <= last)
        return [Record.from_json(entry["record"]) for entry in wanted]

    def log_path(self, record: Record, attempt: int) -> str:
        return str(self._entries[str(record.id)]["log"])

    def cancel(self, record: Record) -> None:
        """Leave a request for the daemon, which alone talks to Slurm."""
        request = f"{self.folder.requests}/cancel-{record.id}"
        os.close(os.open(request, os.O_WRONLY | os.O_CREAT, 0o600))
        ensure_daemon(self._deck)

    @cached_property
    def _entries(self) -> dict[str, Any]:
        return read_json(unmanaged_list(self._deck)) or {}
