"""Runs work that may hang, as any look at a network disk may, apart from whoever must not."""

from __future__ import annotations

import threading
from collections.abc import Callable


class WorkerThread:
    """Does one piece of work at a time."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, work: Callable[[], None]) -> None:
        """Begin the work once the last has ended. At the process limit, do it here and now."""
        last = self._thread

        def in_turn() -> None:
            if last:
                last.join()
            work()

        try:
            thread = threading.Thread(target=in_turn if self.busy else work, daemon=True)
            thread.start()
        except RuntimeError:
            in_turn()
        else:
            self._thread = thread

    def wait(self, seconds: float) -> bool:
        """Wait this long at most, and say whether the work is done."""
        if self._thread:
            self._thread.join(seconds)
        return not self.busy
