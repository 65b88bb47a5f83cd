"""Runs the daemon's process, which starts on demand, sleeps until woken, and exits when idle."""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic
from gpudeck.common.version import VERSION
from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder, DeckIdentity, allocation_id
from gpudeck.engine.jobs.shell_environment import lift_own_limits
from gpudeck.engine.probes.processes import own_identity
from gpudeck.engine.supervisor.launcher import Launcher
from gpudeck.engine.supervisor.sleeper import Sleeper, reset_signals

RESCAN = 5.5  # wake-ups are hints, so look anyway this often
IDLE_EXIT = 60.0


def main() -> None:
    deck, lock = DeckFolder(sys.argv[1], *sys.argv[3:]), int(sys.argv[2])
    reset_signals()
    lift_own_limits()
    if not allocation_id():  # a `taskset` of whoever started us is not the deck's size
        with suppress(OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
    if not os.path.isdir(deck.jobs):
        return
    launcher = Launcher(deck, lock)
    try:
        restart = _Daemon(deck, launcher, lock).serve()
    finally:
        launcher.dismiss()
    if restart:
        wake.ensure_daemon(deck, unless_stopped=True)


class _Daemon:
    def __init__(self, deck: DeckFolder, launcher: Launcher, lock: int) -> None:
        self._deck, self._launcher, self._lock = deck, launcher, lock
        self._identity = DeckIdentity(deck)
        self._address = deck.runtime("wake")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        signals = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)
        self._sleeper = Sleeper(signals, [self._socket.fileno()])
        with suppress(FileNotFoundError):
            os.unlink(self._address)
        self._socket.bind(self._address)
        self._inode = os.stat(self._address).st_ino
        self._about: dict[str, object] = {}
        self._announce(passed=False, notice=None)

    def serve(self) -> bool:
        """Run passes until it is time to exit, and say whether another daemon is needed."""
        # Imported after the fork, which keeps the launcher and its supervisors small.
        from gpudeck.engine.runtime.dispatcher import Dispatcher

        with open("/proc/self/comm", "w") as name:
            name.write("gpudeck-daemon")
        dispatcher = Dispatcher(self._deck, self._launcher)
        try:
            told_to_end = self._loop(dispatcher.run_pass)
            self._socket.close()
            os.close(self._lock)
            return not told_to_end and os.path.isdir(self._deck.jobs) and dispatcher.has_work()
        finally:
            dispatcher.close()

    def _loop(self, run_pass: Callable[[], tuple[float | None, str | None]]) -> bool:
        """Run a pass at each wake-up. Return True if told to end, False if idle or displaced."""
        idle_since = time.monotonic()
        while not wake.stopped_by_user(self._deck):
            if not self._in_place():
                return False
            with suppress(BlockingIOError):
                while self._socket.recv(1):
                    pass
            try:
                delay, notice = run_pass()
            except UserError as error:  # a full disk, say: nothing is lost by waiting
                delay, notice = 1.0, str(error)
            self._announce(passed=True, notice=notice)
            if delay is not None:
                idle_since = time.monotonic()
            elif time.monotonic() - idle_since > IDLE_EXIT:
                return False
            signals = self._sleeper.sleep(RESCAN if delay is None else min(delay, RESCAN))
            if signals & {signal.SIGTERM, signal.SIGINT}:
                break
        return True

    def _in_place(self) -> bool:
        """Say whether the deck and our socket are still there, and the launcher is alive."""
        with suppress(OSError):
            ours = os.stat(self._address).st_ino == self._inode
            return ours and self._identity.exists() and self._launcher.alive()
        return False

    def _announce(self, *, passed: bool, notice: str | None) -> None:
        """Write `daemon.json`, from which clients learn who we are and of any problem."""
        if self._about and (self._about["passed"], self._about["notice"]) == (passed, notice):
            return
        about: dict[str, object] = {"identity": own_identity(), "version": VERSION}
        about.update(passed=passed, notice=notice)
        with suppress(OSError):
            write_atomic(self._deck.runtime("daemon.json"), json.dumps(about))
            self._about = about
            if notice:
                print(time.strftime("%F %T"), notice, flush=True)
