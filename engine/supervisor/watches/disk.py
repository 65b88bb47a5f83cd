"""Warns of a disk that the checkpoints still to come will fill."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from gpudeck.common.units import format_size, plural
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.saves import Saves
from gpudeck.engine.supervisor.watches.watch import Moment

_ALL_KEPT = 4  # a run that has kept this many is taken to delete none
_KEEPS = re.compile(r"total_limit|save_top_k|max_to_keep|keep_?(last|n\b|checkpoints)", re.I)


class DiskWatch:
    """Works out how many more checkpoints a run will keep, and whether they fit."""

    def __init__(self, params: Mapping[str, object]) -> None:
        limits = (value for name, value in params.items() if _KEEPS.search(name))
        self._limit = next((n for n in limits if type(n) is int and n > 0), None)
        self._first: tuple[int, float] | None = None  # a save's number, and the run's fraction
        self._made = 0
        self._to_come: int | None = None

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        saves, progress = moment.saves, moment.summary.progress
        fraction = progress.fraction if progress else None
        if saves is None or fraction == 1:
            return
        if saves.made != self._made and fraction is not None:
            self._made, self._first = saves.made, self._first or (saves.made, fraction)
            if fraction > self._first[1]:
                apart = (fraction - self._first[1]) / (saves.made - self._first[0])
                self._to_come = round((1 - fraction) / apart)
        count = self._still_to_keep(saves)
        # A save that is under way has taken some of the room that it needs.
        if (count - moment.steps.occupied) * saves.size > saves.free:
            what = plural(count, "more checkpoint") if count > 1 else "The next checkpoint"
            yield JobWarning(
                "disk",
                f"{what} will need {format_size(count * saves.size)}, and {saves.folder} has "
                f"{format_size(saves.free)} free. Make room there, or have the run keep fewer.",
            )

    def _still_to_keep(self, saves: Saves) -> int:
        """Return how many more must fit. Even a run that deletes old ones first writes the new."""
        if self._to_come is None:
            return 1 if saves.made > 1 else 0  # a single one may be written over
        if self._limit:
            return min(self._to_come, max(1, self._limit + 1 - saves.kept))
        deletes_none = saves.kept >= _ALL_KEPT and saves.kept >= min(saves.made, 100)
        return self._to_come if deletes_none else min(self._to_come, 1)
