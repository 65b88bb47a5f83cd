"""Keeps the passes of a script that trains several times, as over folds, apart on one axis."""

from __future__ import annotations

import re

from gpudeck.engine.readers.progress.position import Position
from gpudeck.engine.readers.text import holds_any

_WORDS = ("fold", "seed", "trial", "run")
_PASS = re.compile(r"(?<![\w/.-])(?:k?fold|seed|trial|run)[ _:=#\[]{1,4}(\d{1,12})\b")


class Passes:
    """Numbers each pass on from the last, so that its results replace none of the earlier ones.

    Steps that go back are otherwise those of a resumed run, which do replace the earlier ones.
    """

    def __init__(self) -> None:
        self._before = 0  # the steps of earlier passes
        self._last = 0
        self._name: str | None = None
        self._renamed = False  # another fold has been named since the steps last went back
        self._was_complete = False

    def see(self, lowered: str) -> bool:
        """Take a line, and return True if it names a pass."""
        found = _PASS.findall(lowered, 0, 300) if holds_any(lowered, _WORDS) else None
        if found and (name := ",".join(found)) != self._name:
            self._renamed |= self._name is not None and self._last > 0
            self._name = name
        return bool(found)

    def place_ahead(self, step: int) -> int | None:
        """Return where a step would go, or None if it may be the start of another pass."""
        return self._before + step if step >= self._last else None

    def place(self, step: int, position: Position) -> int:
        """Return a step of the current pass, counted from the start of the first."""
        if step * 2 <= self._last and step < self._last:
            if self._renamed or self._was_complete:
                self._before += self._last + (step == 0)
            self._renamed = False
        self._last = step
        epochs_left = (
            position.per_epoch and (position.epochs_done or 0) + 1 != position.total_epochs
        )
        self._was_complete = position.ends_pass and not epochs_left
        return self._before + step
