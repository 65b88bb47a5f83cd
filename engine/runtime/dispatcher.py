"""One pass of the daemon over the deck. It keeps nothing that the store and folders lack."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import partial

from gpudeck.common.errors import UserError
from gpudeck.engine.experiments.pruning import Pruner
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.runtime.notifier import Notifier
from gpudeck.engine.settings.config_file import (
    Settings,
    last_settings,
    load_settings,
    settings_path,
)
from gpudeck.engine.store.queries import ACTIVE, FOR_SLURM, Reader
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.supervisor.launcher import Launcher
from gpudeck.engine.targets.base import Pass, Target
from gpudeck.engine.targets.local.runner import LocalTarget
from gpudeck.engine.watchers import wanted_lately


class Dispatcher:
    def __init__(self, deck: DeckFolder, launcher: Launcher) -> None:
        self._deck = deck
        self._store = Store(deck, warn=_log)
        self._notifier = Notifier(deck)
        self._targets: list[Target] = [Pruner(deck), LocalTarget(deck, launcher)]
        self._checked = self._uses_slurm = False

    def run_pass(self) -> tuple[float | None, str | None]:
        """Returns how soon to look again (None if there is no work), and any problem to show."""
        if not self._checked:
            self._store.check()
            self._checked = True
        try:
            this = self._store.write(self._advance)
        except BaseException:
            for target in self._targets:
                target.forget()
            raise
        for action in this.afterwards:
            with suppress(OSError):  # each is repeated in a later pass if it is still needed
                action()
        return (this.delay if this.keep_alive or self._notifier.busy else None), this.notice

    def has_work(self) -> bool:
        return self._store.read(_has_work)

    def close(self) -> None:
        for target in self._targets:
            target.close()
        self._store.close()

    def _advance(self, store: Transaction) -> Pass:
        settings, notice = self._settings(store)
        this = Pass(store, settings)
        this.notice = notice
        self._cancel_for_other_hosts(this)
        if not self._uses_slurm and (store.any(FOR_SLURM) or wanted_lately(self._deck, "cluster")):
            from gpudeck.engine.targets.slurm.target import SlurmTarget

            self._targets.insert(1, SlurmTarget(self._deck))
            self._uses_slurm = True
        for target in self._targets:
            target.advance(this)
        if command := settings.notify:
            for record in store.take_ended(self._notifier.room()):
                this.afterwards.append(partial(self._notifier.notify, command, record))
        else:
            store.forget_ended()
        this.keep_alive = this.keep_alive or _has_work(store)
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

    def _cancel_for_other_hosts(self, this: Pass) -> None:
        for name in os.listdir(self._deck.requests):
            job = name.removeprefix("cancel-")
            if job.isdecimal() and (record := this.store.record(int(job))):
                with suppress(transitions.Refused):
                    this.store.save(transitions.stop(record, "cancel", this.store.now))
            this.afterwards.append(partial(os.unlink, f"{self._deck.requests}/{name}"))


def _has_work(store: Reader) -> bool:
    return store.any(ACTIVE) or store.any("id IN (SELECT job FROM ended)")


def _log(message: str) -> None:
    with suppress(OSError):
        print(time.strftime("%F %T"), message, flush=True)
