"""Defines a pass of the daemon, and the steps that each take a turn in it."""

from __future__ import annotations

from collections.abc import Callable

from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.store.writes import Transaction


class Pass:
    """Holds one transaction of the daemon's. Nothing slow may happen while it is open."""

    def __init__(self, store: Transaction, settings: Settings) -> None:
        self.store, self.settings = store, settings
        # Run once the transaction is committed. A crash can skip them, so each must be a step
        # that a later pass would take again.
        self.afterwards: list[Callable[[], object]] = []
        self.delay = float("inf")
        self.keep_alive = False  # even if no job needs the daemon
        self.notice: str | None = None  # a problem to show to the user

    def again_within(self, seconds: float) -> None:
        """Ask for the next pass to come within this many seconds."""
        self.delay = min(self.delay, seconds)


class DaemonStep:
    """One duty of the daemon's, such as running a target's jobs or pruning sweeps."""

    def advance(self, this: Pass) -> None:
        """Do what is due in this pass."""
        raise NotImplementedError

    def forget(self) -> None:
        """Drop whatever was cached from the last pass, which was rolled back."""

    def close(self) -> None:
        """Free what the step holds, as the daemon is ending."""
