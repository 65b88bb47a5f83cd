"""Says whose daemon looks after a shared deck's cluster jobs.

It only spares the cluster a second set of questions: two daemons at once do no harm.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder

RENEWAL = 2.0
LAPSE = 8.0


def on_duty(deck: DeckFolder) -> tuple[str | None, float]:
    """Return the host whose daemon has lately reported for duty, and how long ago that was."""
    with suppress(FileNotFoundError), open(_path(deck), errors="surrogateescape") as file:
        if (age := abs(time.time() - os.fstat(file.fileno()).st_mtime)) < LAPSE:
            return file.read(), age
    return None, LAPSE


def report(deck: DeckFolder) -> bool:
    """Take or keep the duty, and say whether it is ours. The deck's own host always gets it."""
    (holder, age), ours = on_duty(deck), deck.visitor or deck.host
    if deck.visitor and holder not in (None, ours):
        return False
    if holder != ours or age > RENEWAL:
        with suppress(OSError):
            write_atomic(_path(deck), ours, mode=0o600)
    return True


def leave(deck: DeckFolder) -> None:
    """Give up the duty, so that another host need not wait for it to lapse."""
    with suppress(OSError):
        if on_duty(deck)[0] == (deck.visitor or deck.host):
            os.unlink(_path(deck))


def _path(deck: DeckFolder) -> str:
    return f"{deck.shared}/duty"
