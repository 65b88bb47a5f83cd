"""Takes an action to the deck of each job that it names, which may be another login node's."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.context import DeckContext
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import OUTSIDE, Record
from gpudeck.engine.lookup.job_ref import Ref, Refs, flatten_refs, ids_written_out
from gpudeck.engine.lookup.selection import JobFinder
from gpudeck.engine.lookup.visits import cluster_jobs, is_on_our_cluster, shared_decks, visit
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.store.queries import Reader, waiting_for
from gpudeck.engine.store.sharing.change_log import is_shared
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.job_source import FoundJob

Shown = TypeVar("Shown", Job, JobRow)
Action = Callable[[DeckContext, Sequence[Ref]], list[Shown]]


def in_each_deck(context: DeckContext, jobs: Sequence[Refs], action: Action[Shown]) -> list[Shown]:
    """Call the action with each deck and its jobs. Raise only if every deck refuses."""
    named, find = flatten_refs(jobs), JobFinder(context.store)
    refs, elsewhere = find.by_source(named)
    if not (elsewhere and all(map(_may_change, elsewhere))):
        return action(context, named)  # which refuses any job that it cannot reach
    words = {job.removeprefix("#") for job in named if isinstance(job, str)}
    by_deck: dict[DeckFolder, list[Ref]] = {}
    # An id that the user typed stays text, as it counts for more than one that was looked up.
    typed = ids_written_out(named)
    for job in find.ids(refs):
        by_deck.setdefault(context.folder, []).append(str(job) if job in typed else job)
    for deck, job in ((found.deck, found.record.id) for found in elsewhere):
        by_deck.setdefault(deck, []).append(str(job) if f"{deck.host}:{job}" in words else job)
    changed: list[Shown] = []
    errors: list[UserError] = []
    for deck, ids in by_deck.items():
        try:
            changed += _visit(deck, context, ids, action) if deck.visitor else action(context, ids)
        except UserError as error:
            errors.append(error)
    if not changed:
        raise errors[0]
    for refusal in errors:
        context.warn(str(refusal))
    return changed


def _may_change(job: FoundJob) -> bool:
    managed = job.source is not None and job.source.managed
    return managed and not job.record.spec.is_local and is_shared(job.deck)


def _visit(
    deck: DeckFolder, own: DeckContext, ids: list[Ref], action: Action[Shown]
) -> list[Shown]:
    def with_host(message: str) -> str:
        return re.sub(r"(#|gpudeck retry )(?=\d)", lambda m: f"{m[1]}{deck.host}:", message)

    numbers = [int(str(job)) for job in ids]
    try:
        with visit(deck, lambda message: own.warn(with_host(message)), numbers) as context:
            return [job._replace(host=deck.host) for job in action(context, ids)]
    except UserError as error:
        error.args = (with_host(str(error)),)
        raise


def wait_again_for(context: DeckContext, retried: Sequence[Job]) -> None:
    """Have the jobs of other decks that these may have blocked wait for them once more."""
    own = context.folder
    refs = {f"{job.host or own.host}:{job.id}" for job in retried}
    hosts = {job.host or own.host for job in retried}

    def outdated(record: Record) -> set[str]:
        blocked = {ref for ref, end in record.outside.items() if end == "blocked"}
        return (refs & record.outside.keys()) | {r for r in blocked if r.split(":")[0] in hosts}

    def waiters(store: Reader) -> list[Record]:
        return list(filter(outdated, store.records(waiting_for([OUTSIDE]))))

    def forget_ends(store: Transaction) -> None:
        for record in waiters(store):
            ends = {ref: end for ref, end in record.outside.items() if ref not in outdated(record)}
            store.save(record._replace(outside=ends, ready=False))

    if context.store.read(waiters):
        context.store.write(forget_ends)
        wake.ensure_daemon(own)
    for deck in shared_decks(own):
        if cluster_jobs(deck, waiters) and is_on_our_cluster(deck):
            with visit(deck, context.warn) as theirs:
                theirs.store.write(forget_ends)
                wake.ensure_daemon(deck)
