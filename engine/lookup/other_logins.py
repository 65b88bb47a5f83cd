"""Finds by name, state or group the cluster jobs that were queued from other login nodes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.other_hosts import OtherHost
from gpudeck.engine.lookup.visits import cluster_jobs, shared_decks
from gpudeck.engine.store.queries import Reader, in_ids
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


def of_newest_host(jobs: list[FoundJob]) -> list[FoundJob]:
    """Keep the jobs of the host that queued the newest of them, as a name means the newest."""
    newest = max(jobs, key=lambda job: job.record.submitted_at, default=None)
    return [job for job in jobs if newest and job.host == newest.host]
