"""Lets attempts know which others ran at a given time, on any host of this home.

Each attempt leaves a link to its folder:

timeline/open/      attempts that were not yet seen to have ended with all their saves judged
timeline/N/         those that were seen to have ended in the Nth period since 1970
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.checkpoint_ledger import CheckpointLedger
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record

_PERIOD = 600


def register(deck: DeckFolder, record: Record) -> None:
    """Let other jobs know that a job's latest attempt runs from now on."""
    timeline, name = _timeline(deck), f"{record.id}-{len(record.attempts)}"
    with suppress(OSError):
        os.makedirs(folder := f"{timeline}/open", 0o700, exist_ok=True)
        os.symlink(AttemptFolder.latest(deck, record).path, f"{folder}/{name}")


def move_ended(deck: DeckFolder) -> None:
    """Move the attempts that have ended, with all their saves judged, to the present period."""
    timeline = _timeline(deck)
    with suppress(OSError):
        for name in os.listdir(folder := f"{timeline}/open"):
            attempt = AttemptFolder(f"{folder}/{name}")
            if os.path.exists(attempt.file("result")) and CheckpointLedger(attempt).is_complete:
                ended = f"{timeline}/{int(time.time() // _PERIOD)}"
                os.makedirs(ended, 0o700, exist_ok=True)
                os.rename(f"{folder}/{name}", f"{ended}/{name}")


def attempts_since(deck: DeckFolder, moment: float) -> Iterator[tuple[JobFolder, int]]:
    """Yield the job and number of each attempt that may have ended after a time, or not at all."""
    yield from open_attempts(deck)
    for each in (deck, *deck.neighbours()):
        timeline = _timeline(each)
        with suppress(OSError):
            for period in os.listdir(timeline):
                if period.isdigit() and int(period) >= moment // _PERIOD - 1:
                    yield from _linked(each, f"{timeline}/{period}")


def open_attempts(deck: DeckFolder) -> Iterator[tuple[JobFolder, int]]:
    """Yield the job and number of each attempt that may have saves yet to be judged."""
    for each in (deck, *deck.neighbours()):
        yield from _linked(each, f"{_timeline(each)}/open")


def forget_removed(deck: DeckFolder) -> None:
    """Delete the links of jobs that were removed."""
    for folder, _, dangling in os.walk(_timeline(deck), topdown=False):
        with suppress(OSError):
            for name in dangling:
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)


def _timeline(deck: DeckFolder) -> str:
    return f"{deck.path}/timeline"


def _linked(deck: DeckFolder, folder: str) -> Iterator[tuple[JobFolder, int]]:
    with suppress(OSError):
        for name in os.listdir(folder):
            job, number = map(int, name.split("-"))
            yield JobFolder(deck, job), number
