"""The jobs of other hosts that share the home, read from their folders."""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes.processes import boot_id


class Located(NamedTuple):
    """A job, with the deck that it belongs to."""

    deck: DeckFolder
    record: Record


def jobs_between(deck: DeckFolder, low: int, high: int) -> list[Located]:
    ids = [low] if low == high else _listed(deck.jobs)
    return _read(deck, (job for job in ids if low <= job <= high))


def jobs_elsewhere(deck: DeckFolder, *, ended_too: bool = False) -> list[Located]:
    now = time.time()
    return [
        job
        for other in deck.neighbours()
        for job in _read(other, _listed(other.jobs if ended_too else other.unfinished))
        if ended_too or (job.record.ended_at or now) > now - 86400
    ]


def _read(deck: DeckFolder, ids: Iterable[int]) -> list[Located]:
    return [found for job in ids if (found := read_elsewhere(deck, job))]


def read_elsewhere(deck: DeckFolder, job: int) -> Located | None:
    from gpudeck.engine.lookup.remote_state import with_inferred_state

    record = JobFolder(deck, job).read()
    return record and Located(deck, with_inferred_state(deck, record))


def _listed(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []


def renamed_host(deck: DeckFolder) -> str | None:
    """For a new deck: whether another holds unfinished jobs of this very machine."""
    if os.environ.get("SLURM_JOB_ID"):
        return None
    for other, record in jobs_elsewhere(deck):
        if record.boot == boot_id() and "-job" not in other.host:
            return (
                f"The deck '{other.host}' has unfinished jobs on this machine, which now goes by "
                f"'{deck.host}'. If only the name has changed, set GPUDECK_HOST={other.host}."
            )
    return None
