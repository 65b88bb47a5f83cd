"""Gives one host at a time the turn to write to a shared deck.

The turn is the one file in a folder, named `free` or after its holder. Taking, renewing and
returning it are each a rename, which a file server does atomically and only if the old name is
still there. So it needs neither file locks nor clocks that agree.
"""

from __future__ import annotations

import _thread
import os
import time
from contextlib import suppress

from gpudeck.engine.home import DeckFolder

FREE = "free"
RENEWAL = 2.0
ABANDONED = 20.0  # seconds without a renewal, after which its holder is taken to be down
_POLL = 0.01


class TurnLost(Exception):
    """Another host has taken the turn, after this process stood still for a long time."""


class Turn:
    """One turn of this host's. Take it only under the deck's local write lock."""

    def __init__(self, deck: DeckFolder) -> None:
        self._folder, self._host = _folder(deck), deck.visitor or deck.host
        self._name: str | None = None
        self._renewed_at = 0.0
        self._renaming, self._held = _thread.allocate_lock(), _thread.allocate_lock()

    @staticmethod
    def create(deck: DeckFolder) -> None:
        """Give a deck its turn, unless it has one."""
        os.makedirs(_folder(deck), 0o700, exist_ok=True)
        if not os.listdir(_folder(deck)):
            os.close(os.open(f"{_folder(deck)}/{FREE}", os.O_WRONLY | os.O_CREAT, 0o600))

    def take(self, timeout: float) -> bool:
        """Wait for the turn, and say whether it came in time."""
        started = unchanged_since = time.monotonic()
        seen = FREE
        while not self._rename(FREE):
            now, name = time.monotonic(), min(os.listdir(self._folder), default=FREE)
            if name != seen:
                seen, unchanged_since = name, now
            # We hold this host's write lock, so a holder of our own name has been killed.
            abandoned = name.partition(":")[0] == self._host or now - unchanged_since > ABANDONED
            if abandoned and self._rename(name):
                break
            if now - started > timeout:
                return False
            time.sleep(min(0.1, _POLL + (now - started) / 10))
        self._held.acquire()
        _thread.start_new_thread(self._keep, ())
        return True

    def confirm(self) -> None:
        """Raise unless the turn is still ours, and will be for a while."""
        with self._renaming:
            if self._name and time.monotonic() - self._renewed_at >= RENEWAL:
                self._name = self._name if self._rename(self._name) else None
            if self._name is None:
                raise TurnLost

    def give_back(self) -> None:
        with self._renaming:
            name, self._name = self._name, None
            self._held.release()
            if name:
                with suppress(OSError):  # it has been taken, or will be
                    os.rename(f"{self._folder}/{name}", f"{self._folder}/{FREE}")

    def _keep(self) -> None:
        with suppress(TurnLost, OSError):
            while not self._held.acquire(timeout=RENEWAL):
                self.confirm()

    def _rename(self, old: str) -> bool:
        new, now = f"{self._host}:{os.urandom(6).hex()}", time.monotonic()
        try:
            os.rename(f"{self._folder}/{old}", f"{self._folder}/{new}")
        except FileNotFoundError:  # NFS can also say so of a rename that it has made
            if new not in os.listdir(self._folder):
                return False
        self._name, self._renewed_at = new, now
        return True


def _folder(deck: DeckFolder) -> str:
    return f"{deck.shared}/turn"
