"""Runs the daemon's passes over the deck. It keeps nothing that the store and folders lack."""

from __future__ import annotations

import time
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.experiments.pruning import Pruner
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import LOCAL
from gpudeck.engine.notifications.announcer import Announcer, FollowUp
from gpudeck.engine.runtime.cancel_requests import CancelRequests
from gpudeck.engine.runtime.notifier import Notifier
from gpudeck.engine.runtime.outside_parents import OutsideParents
from gpudeck.engine.runtime.searches import Searches
from gpudeck.engine.runtime.sweep_marks import SweepMarks
from gpudeck.engine.settings.config_file import (
    Settings,
    last_settings,
    load_settings,
    settings_path,
)
from gpudeck.engine.store.queries import ACTIVE, FOR_CLUSTER, Reader
from gpudeck.engine.store.sharing import change_log, duty
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.supervisor.launcher import Launcher
from gpudeck.engine.targets.table import TARGETS


class Dispatcher:
    """Gives each of the daemon's steps its turn, inside one transaction.

    In another host's deck it looks after the cluster jobs alone, while no other daemon does.
    """

    def __init__(self, deck: DeckFolder, launcher: Launcher) -> None:
        self._deck, self._launcher = deck, launcher
        self._store = Store(deck, warn=_log)
        announcer = Announcer(deck)
        self._before_targets: list[DaemonStep] = [
            announcer,
            CancelRequests(),
            OutsideParents(deck),
            Pruner(deck),
        ]
        self._target_steps: dict[str, DaemonStep] = {}  # each starts when it is first needed
        self._after_targets: list[DaemonStep] = [
            SweepMarks(),
            Searches(deck),
            Notifier(deck),
            FollowUp(announcer),
        ]
        self._checked = False

    def run_pass(self) -> tuple[float | None, str | None]:
        """Run one pass. Return the delay until the next (None if idle), and any problem to show."""
        if not self._checked:
            self._store.check()
            self._checked = True
        if self._stands_by():
            return (duty.RENEWAL if self.has_work() else None), None
        try:
            this = self._store.write(self._advance)
        except BaseException:
            for step in self._steps():
                step.forget()
            raise
        for action in this.afterwards:
            with suppress(OSError):  # each is repeated in a later pass if it is still needed
                action()
        return (this.delay if this.keep_alive else None), this.notice

    def has_work(self) -> bool:
        return self._store.read(self._has_work)

    def close(self) -> None:
        for step in self._steps():
            step.close()
        duty.leave(self._deck)
        self._store.close()

    def _stands_by(self) -> bool:
        """Report for duty, and say whether another host's daemon has the deck in hand."""
        if not change_log.is_shared(self._deck) or duty.report(self._deck):
            return False
        while self._target_steps:
            self._target_steps.popitem()[1].close()
        return True

    def _has_work(self, store: Reader) -> bool:
        active = FOR_CLUSTER if self._deck.visitor else ACTIVE
        return store.any(active) or store.any("id IN (SELECT job FROM ended)")

    def _advance(self, store: Transaction) -> Pass:
        settings, notice = self._settings(store)
        this = Pass(store, settings)
        this.notice = notice
        for kind, target in TARGETS.items():
            if kind == LOCAL and self._deck.visitor:
                continue
            if kind not in self._target_steps and target.needs_daemon(self._deck, store):
                self._target_steps[kind] = target.daemon_step(self._deck, self._launcher)
        for step in self._steps():
            step.advance(this)
        this.keep_alive = this.keep_alive or self._has_work(store)
        return this

    def _settings(self, store: Reader) -> tuple[Settings, str | None]:
        path = store.fact("settings") or settings_path()
        try:
            return load_settings(path, self._deck.last_settings), None
        except UserError as error:
            # The file may be there to keep us off some GPUs.
            last = last_settings(self._deck, Settings(gpus=()))
            then = (
                "No GPU job starts" if last.gpus == () else "The last valid settings are in force"
            )
            return last, f"{error} {then} until that is mended."

    def _steps(self) -> list[DaemonStep]:
        targets = [self._target_steps[kind] for kind in TARGETS if kind in self._target_steps]
        return [*self._before_targets, *targets, *self._after_targets]


def _log(message: str) -> None:
    with suppress(OSError):
        print(time.strftime("%F %T"), message, flush=True)
