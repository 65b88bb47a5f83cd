"""Sleeps until a signal arrives, a descriptor is readable, or time is up."""

from __future__ import annotations

import os
import select
import signal
from collections.abc import Iterable
from contextlib import suppress


class Sleeper:
    """Catches these signals, and wakes from a sleep for them or for these descriptors."""

    def __init__(self, signals: Iterable[int], descriptors: Iterable[int] = ()) -> None:
        self._reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in signals:
            signal.signal(number, lambda *_: None)
        self._poller = select.poll()
        for descriptor in (self._reader, *descriptors):
            self._poller.register(descriptor, select.POLLIN)

    def sleep(self, seconds: float) -> set[int]:
        """Sleep this long at most, and return the signals that arrived since the last call."""
        self._poller.poll(max(0.0, seconds) * 1000)
        with suppress(BlockingIOError):
            return set(os.read(self._reader, 1 << 16))
        return set()


def reset_signals() -> None:
    """Undo whatever the shell that started us ignored or blocked, as jobs would inherit it."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python wants errors; `subprocess` resets them
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
