"""Finds the step of a line that was printed through tqdm, as the Trainer's metrics are."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from gpudeck.engine.readers.metrics.source_metrics import Line

Printed = tuple[Mapping[str, float], Line]


class Redraws:
    """Pairs each printed report with the redraw of the bar that follows it.

    To print a line, tqdm erases its bar and then draws it again. The bar before the line may be
    several steps old, and only the one after has the true step. Where stdout was buffered, the
    lines come long after their redraws, but in the same order.
    """

    def __init__(self) -> None:
        self.erased = False
        self.waiting: list[Printed] = []
        self.in_step = False  # lines come between an erasure and its redraw, and never later
        self._unclaimed: deque[int] = deque(maxlen=1000)

    def hold(self, report: Printed) -> bool:
        """Keep a report for the coming redraw. Return False if none is coming."""
        if held := self.erased and len(self.waiting) < 100:
            self.waiting.append(report)
            self.in_step = True
        return held

    def other_text(self) -> None:
        """Note that the bar was erased for something that is no report."""
        self.erased &= bool(self.waiting)

    def redrawn(self, step: int | None) -> list[Printed]:
        """Note a redraw, and return the reports that belong to its step."""
        if self.erased and not self.waiting and step is not None:
            self._unclaimed.append(step)
        waiting, self.waiting, self.erased = self.waiting, [], False
        return waiting

    def claim(self) -> int | None:
        """Return the step of the oldest redraw whose line has not come, and forget it."""
        return self._unclaimed.popleft() if self._unclaimed else None

    def lose_track(self) -> list[Printed]:
        """Forget the redraws so far, and return the reports that were waiting for one."""
        self._unclaimed.clear()
        return self.redrawn(None)
