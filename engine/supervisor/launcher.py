"""Forks supervisors from one process, which is ten times quicker than starting Python.

That process is forked before the daemon opens anything, so it has one thread and no lock,
store or NVML handle to pass on. It also starts a new daemon if its own is killed.
"""

from __future__ import annotations

import gc
import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from gpudeck.engine.home import DeckFolder

REVIVE_AFTER = 2.0


class Launcher:
    """Starts the process that forks supervisors, and sends it the daemon's requests."""

    def __init__(self, deck: DeckFolder, lock: int) -> None:
        reader, self._writer = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            os.close(self._writer)
            os.close(lock)
            _exit_after(lambda: _serve(deck, reader))
        os.close(reader)

    def launch(self, job: int, attempt: int) -> None:
        """Ask for a supervisor. If none claims the attempt, the daemon must ask again."""
        with suppress(BrokenPipeError):
            os.write(self._writer, f"{job} {attempt}\n".encode())

    def alive(self) -> bool:
        """Say whether the process still runs, and wake it if a SIGSTOP has frozen it."""
        try:
            pid, status = os.waitpid(self._pid, os.WNOHANG | os.WUNTRACED)
        except ChildProcessError:
            return False
        if pid and os.WIFSTOPPED(status):
            os.kill(pid, signal.SIGCONT)
        return not pid or os.WIFSTOPPED(status)

    def dismiss(self) -> None:
        """Tell the process to end without starting a new daemon."""
        with suppress(BrokenPipeError):
            os.write(self._writer, b"\n")
        os.close(self._writer)


def _serve(deck: DeckFolder, reader: int) -> None:
    # Everything is imported now, so that an upgrade cannot mix versions within a supervisor.
    import psutil  # noqa: F401

    from gpudeck.engine import wake
    from gpudeck.engine.supervisor.attempt import name_process, run_detached

    name_process("gpudeck-launch")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the supervisors
    gc.freeze()  # a collection would otherwise copy every shared page into each supervisor

    def supervise(job: int, attempt: int) -> None:
        os.close(reader)
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the daemon has reset all the others
        run_detached(deck, job, attempt)

    with open(reader, "rb", closefd=False) as requests:
        for line in requests:
            if not line.strip():
                return
            job, attempt = map(int, line.split())
            with suppress(BlockingIOError):  # at the process limit; the daemon asks again
                if os.fork() == 0:
                    _exit_after(lambda: supervise(job, attempt))  # noqa: B023
    time.sleep(REVIVE_AFTER)
    if os.path.isdir(deck.unfinished) and os.listdir(deck.unfinished):
        wake.ensure_daemon(deck, unless_stopped=True)


def _exit_after(work: Callable[[], None]) -> NoReturn:
    try:
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
