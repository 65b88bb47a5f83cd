"""Opens the decks of other login nodes, whose cluster jobs can be changed from any of them."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.context import DeckContext
from gpudeck.engine.home import DeckFolder, allocation_id
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.store.adopted_settings import adopt_settings
from gpudeck.engine.store.queries import FOR_CLUSTER, Reader, in_ids
from gpudeck.engine.store.sharing import change_log, duty
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.table import TARGETS

CATCH_UP = duty.LAPSE + 7.0  # seconds to wait for a daemon to store what the job folders show


def shared_decks(own: DeckFolder) -> list[DeckFolder]:
    """List the other hosts' decks that have cluster jobs, as this host sees them."""
    return [deck for deck in own.neighbours() if change_log.is_shared(deck)]


def cluster_jobs(deck: DeckFolder, choose: Callable[[Reader], list[Record]]) -> list[Record]:
    """Return those of the chosen jobs of another host's shared deck that are for its cluster."""
    with closing(Store(deck)) as copy:
        records = copy.read(choose)
    return [record for record in records if not record.spec.is_local]


def is_on_our_cluster(deck: DeckFolder) -> bool:
    """Say whether a shared deck's jobs are on the cluster that this shell reaches."""
    names = {target.cluster_name(deck, os.environ) for target in TARGETS.values()} - {None}
    return change_log.cluster_of(deck) in names


@contextmanager
def visit(
    deck: DeckFolder, warn: Callable[[str], None], ids: Sequence[int] = ()
) -> Iterator[DeckContext]:
    """Open another host's deck for changes, once it is up to date on these jobs."""
    if not is_on_our_cluster(deck):
        raise UserError(
            f"The jobs of {deck.host} are on the cluster {change_log.cluster_of(deck)}, which does "
            f"not answer here. See `scontrol ping`, or log in to {deck.host}."
        )
    context = DeckContext(deck, warn)
    with closing(context.store) as store:
        store.write(partial(_settle_in, warn=warn), facts_only=True)
        _catch_up(store, ids)
        yield context


def stand_in_if_needed(deck: DeckFolder) -> None:
    """Start a daemon for another host, if none looks after its unfinished cluster jobs."""
    own = DeckFolder(f"{deck.home}/{deck.visitor}")
    if allocation_id() or not change_log.is_shared(deck) or duty.on_duty(deck)[0]:
        return
    with suppress(UserError, OSError), closing(Store(deck)) as copy:
        if wake.stopped_by_user(own) or wake.running_daemon(deck):
            return
        if copy.read(lambda store: store.any(FOR_CLUSTER)) and is_on_our_cluster(deck):
            copy.write(partial(_settle_in, warn=lambda message: None), facts_only=True)
            wake.ensure_daemon(deck)


def _settle_in(store: Transaction, warn: Callable[[str], None]) -> None:
    """Store what a daemon on this host needs in order to reach the cluster."""
    adopt_settings(store, warn)
    for target in TARGETS.values():
        target.adopt(store, os.environ)


def _catch_up(copy: Store, ids: Sequence[int]) -> None:
    from gpudeck.engine.lookup.remote_state import with_inferred_state

    def is_behind(record: Record) -> bool:
        shown = with_inferred_state(copy.deck, record)
        return (shown.state, len(shown.attempts)) != (record.state, len(record.attempts))

    deadline = time.monotonic() + CATCH_UP
    while ids and time.monotonic() < deadline:
        records = copy.read(partial(Reader.records, where=f"{in_ids(ids)} AND {FOR_CLUSTER}"))
        if ids := [record.id for record in records if is_behind(record)]:
            wake.ensure_daemon(copy.deck)
            time.sleep(0.1)
