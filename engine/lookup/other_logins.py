"""Finds by name, state or group the cluster jobs that were queued from other login nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.other_hosts import OtherHost
from gpudeck.engine.lookup.visits import cluster_jobs, shared_decks, stand_in_if_needed
from gpudeck.engine.store.queries import NOT_REPLACED, UNFINISHED, Reader, in_ids
from gpudeck.engine.targets.job_source import FoundJob


def on_other_logins(own: DeckFolder, choose: Callable[[Reader], list[int]]) -> list[FoundJob]:
    """Return the cluster jobs that `choose` picks from each other host's deck, as they are now."""

    if not (decks := shared_decks(own)):
        return []
    from gpudeck.engine.lookup.remote_state import with_inferred_state

    def chosen(store: Reader) -> list[Record]:
        with suppress(UserError):  # a name that this deck lacks
            return store.records(in_ids(choose(store)))
        return []

    return [
        FoundJob(deck, with_inferred_state(deck, record), OtherHost(deck))
        for deck in decks
        for record in cluster_jobs(deck, chosen)
    ]


def recent_on_other_logins(own: DeckFolder, since: float) -> Iterator[Record]:
    """Yield the cluster jobs that had not ended by then, as stored, but no replaced failure."""
    where = f"{UNFINISHED} OR (ended_at > ? AND (state = 'done' OR {NOT_REPLACED}))"
    for deck in shared_decks(own):
        stand_in_if_needed(deck)
        yield from cluster_jobs(deck, lambda store: store.records(where, since))


def of_newest_host(jobs: list[FoundJob]) -> list[FoundJob]:
    """Keep the jobs of the host that queued the newest of them, as a name means the newest."""
    newest = max(jobs, key=lambda job: job.record.submitted_at, default=None)
    return [job for job in jobs if newest and job.host == newest.host]
