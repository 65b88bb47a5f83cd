"""Lets a console tell the daemon that someone is looking at the GPUs, or at the cluster."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gpudeck.engine.home import DeckFolder

LATELY = 30.0


def mark_watched(deck: DeckFolder, what: str) -> None:
    """Note that someone is looking at `what`, which is "gpus" or "cluster"."""
    with suppress(OSError), open(deck.runtime(f"{what}.wanted"), "w"):
        pass


def is_watched(deck: DeckFolder, what: str) -> bool:
    """Say whether someone has looked at `what` lately."""
    with suppress(FileNotFoundError):
        return time.time() - os.path.getmtime(deck.runtime(f"{what}.wanted")) < LATELY
    return False
