"""Keeps the process that chooses trials' values running, while any trial waits for them."""

from __future__ import annotations

import os
import subprocess
import time
from contextlib import suppress

from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.model.trial import UNDRAWN
from gpudeck.engine.probes.interpreter import module_command

CHOOSER = "gpudeck.engine.runtime.trial_chooser"
RESTART_DELAY = 2.0


class Searches(DaemonStep):
    """Tells the chooser of each change in the deck. Optuna is loaded there, and never here."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._process: subprocess.Popen[bytes] | None = None
        self._leaving: list[subprocess.Popen[bytes]] = []
        self._started = -RESTART_DELAY
        self._told = -1  # the revision that it last heard of

    def advance(self, this: Pass) -> None:
        self._leaving = [process for process in self._leaving if process.poll() is None]
        if self._process and self._process.poll() is not None:
            self.close()
            self.forget()
        if (revision := this.store.revision) == self._told:
            return
        if not this.store.any("state = 'queued' AND reason = ?", UNDRAWN):
            self.close()
            self._started = -RESTART_DELAY
        elif not self._process and time.monotonic() < self._started + RESTART_DELAY:
            this.again_within(RESTART_DELAY)
            return
        else:
            this.afterwards.append(self._tell)
        self._told = revision

    def forget(self) -> None:
        self._told = -1

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._leaving.append(self._process)
            self._process = None

    def _tell(self) -> None:
        told, self._told = self._told, -1  # so that a start that fails is tried again
        if self._process is None:
            self._started = time.monotonic()
            self._process = subprocess.Popen(
                module_command(CHOOSER, self._deck.path, self._deck.visitor),
                stdin=subprocess.PIPE,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            )
        assert self._process.stdin
        os.set_blocking(pipe := self._process.stdin.fileno(), False)
        with suppress(BlockingIOError):
            os.write(pipe, b".")
        self._told = told
