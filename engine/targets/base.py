"""What the daemon asks of a place where attempts run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.store.writes import Transaction


class Pass:
    """One transaction of the daemon's. Nothing slow may happen while it is open."""

    def __init__(self, store: Transaction, settings: Settings) -> None:
        self.store, self.settings = store, settings
        # Run once the transaction is committed. A crash can skip them, so each must be a step
        # that a later pass would take again.
        self.afterwards: list[Callable[[], object]] = []
        self.delay = float("inf")
        self.keep_alive = False  # even if no job needs the daemon
        self.notice: str | None = None  # a problem to show to the user

    def again_within(self, seconds: float) -> None:
        self.delay = min(self.delay, seconds)


class Target(Protocol):
    def advance(self, this: Pass) -> None:
        """End the attempts that are over, pass on requests, and start what can start."""

    def forget(self) -> None:
        """The last pass was rolled back: drop whatever was cached from it."""

    def close(self) -> None: ...
