"""Tells which results are stale: their code, config or data has changed since they ran."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.snapshots.sources import RunSources

WITH_A_RESULT = ("done", "pruned")
_LONGEST_CHAIN = 50


class Staleness:
    """Judges jobs at one moment, and looks at each file and each job only once."""

    def __init__(
        self, load: Callable[[AttemptFolder], RunSources | None] = RunSources.load
    ) -> None:
        self._load = load
        self._files: dict[tuple[Any, ...], bool] = {}
        self._reasons: dict[AttemptFolder, str | None] = {}

    def marked(self, deck: DeckFolder, row: JobRow) -> JobRow:
        """Return the row with its mark, if its result is stale."""
        if row.state not in WITH_A_RESULT or not row.managed:
            return row
        stale = self.of(deck, row.id, row.attempt)
        return row if stale == row.stale else row._replace(stale=stale)

    def of(self, deck: DeckFolder, job: int, attempt: int, depth: int = 0) -> str | None:
        """Say why an attempt would not run the same now, or return None."""
        if (folder := JobFolder(deck, job).attempt(attempt)) not in self._reasons:
            self._reasons[folder] = reason = self.edits(sources := self._load(folder))
            if sources and not reason and depth < _LONGEST_CHAIN:
                self._reasons[folder] = self._upstream(deck, sources, depth)
        return self._reasons[folder]

    def edits(self, sources: RunSources | None) -> str | None:
        """Say which of a run's own files have changed, or return None."""
        names = sources.changed(self._files) if sources else []
        more = f" and {len(names) - 2:,} more" if len(names) > 2 else ""
        return f"{', '.join(names[:2])}{more} changed" if names else None

    def _upstream(self, deck: DeckFolder, sources: RunSources, depth: int) -> str | None:
        for parent, attempt in sources.parents.items():
            if os.path.isdir(JobFolder(deck, int(parent)).attempt(attempt + 1).path):
                return f"#{parent} ran again"
            if self.of(deck, int(parent), attempt, depth + 1):
                return f"follows #{parent}"
        return None
