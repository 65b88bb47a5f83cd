"""Keeps every call that may block away from the UI thread.

These are daemon threads and not Textual's workers, whose pool is joined at exit: a call that is
stuck on NFS would then keep the console from quitting.
"""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Generic, TypeVar

from textual.message_pump import MessagePump

from gpudeck.common.errors import UserError

T = TypeVar("T")

# What the world can do to a call. Anything else is a bug, and ends the app with its traceback.
EXPECTED_ERRORS = (UserError, OSError, sqlite3.OperationalError)
_SLOW_AFTER = 5.0  # seconds


class Feed(Generic[T]):
    """Calls `fetch` over and over on its own thread, and `deliver` on the UI thread.

    A fetch that returns None has nothing new. Pokes that arrive during a fetch become one more.
    """

    def __init__(
        self,
        owner: MessagePump,
        fetch: Callable[[], T | None],
        deliver: Callable[[T], object],
        interval: float | None,
    ) -> None:
        self.interval = interval
        self._owner, self._fetch, self._deliver = owner, fetch, deliver
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._wake = threading.Event()
        self._stopped = False
        self._busy_since: float | None = None
        self._problem: str | None = None

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def poke(self) -> None:
        """Fetch again now, without waiting for the interval."""
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    @property
    def problem(self) -> str | None:
        """Say why what was last delivered may be out of date, if it may be."""
        since = self._busy_since
        if since is not None and (waited := time.monotonic() - since) > _SLOW_AFTER:
            return f"no answer for {waited:.0f}s"
        return self._problem

    def _run(self) -> None:
        while not self._stopped:
            self._wake.clear()
            self._busy_since = time.monotonic()
            try:
                value, self._problem = self._fetch(), None
                if value is not None and not self._stopped:
                    _call_on_ui_thread(self._owner, partial(self._deliver, value))
            except EXPECTED_ERRORS as error:
                self._problem = str(error)
            except Exception as bug:
                _call_on_ui_thread(self._owner, partial(_raise, bug))
                return
            self._busy_since = None
            if not self._stopped:
                self._wake.wait(self.interval)


class ActionQueue:
    """Does what the user asked for, in the order asked, on one thread."""

    def __init__(self, owner: MessagePump, failed: Callable[[Exception], object]) -> None:
        self._owner, self._failed = owner, failed
        self._waiting: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def run(
        self,
        work: Callable[[], T],
        done: Callable[[T], object] = lambda _: None,
        failed: Callable[[Exception], object] | None = None,
    ) -> None:
        """Queue some work. `done` gets its result, or `failed` its error, on the UI thread."""

        def action() -> None:
            outcome: Callable[[], object]
            try:
                outcome = partial(done, work())
            except EXPECTED_ERRORS as error:
                outcome = partial(failed or self._failed, error)
            except Exception as bug:
                outcome = partial(_raise, bug)
            _call_on_ui_thread(self._owner, outcome)

        self._waiting.put(action)

    def finish(self, timeout: float) -> None:
        """Wait for the queued actions, so that a cancel confirmed just before `q` goes through."""
        self._waiting.put(None)
        self._thread.join(timeout)

    def _run(self) -> None:
        while action := self._waiting.get():
            action()


def _call_on_ui_thread(owner: MessagePump, call: Callable[[], object]) -> None:
    """Have the UI thread make this call."""

    def without_result() -> None:  # Textual would await one, such as that of push_screen
        call()

    try:
        owner.call_later(without_result)
    except RuntimeError:  # the event loop has closed
        return


def _raise(bug: Exception) -> None:
    raise bug
