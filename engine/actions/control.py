"""Applies a user's action, such as a hold or a cancel, to many jobs at once."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.transitions import Refused
from gpudeck.engine.model.state import ENDED, STARTED
from gpudeck.engine.store.queries import Reader, in_ids, waiting_for
from gpudeck.engine.store.store import Store, StoreError
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.attempts import pass_on_requests
from gpudeck.engine.targets.job_source import FoundJob
from gpudeck.engine.wake import ensure_daemon

Change = Callable[[Record, Transaction], Record]
Ordering = Callable[[Reader, Sequence[int]], list[int]]
Warn = Callable[[str], None]

BATCH_SIZE = 250  # jobs changed in one transaction; other commands and the daemon run in between


def apply(
    store: Store,
    ids: Sequence[int],
    change: Change,
    warn: Warn,
    order: Ordering = Reader.parents_first,
) -> list[Record]:
    """Change the jobs that the change applies to, and raise if it applies to none of them.

    The daemon sees the queue between batches, so `order` must let no job start that should not.
    """
    ids = store.read(lambda reader: order(reader, ids))
    records: list[Record] = []
    refusals: dict[int, str] = {}
    try:
        for start in range(0, len(ids), BATCH_SIZE):
            if start:
                store.give_way()
            records += store.write(
                partial(_change_batch, ids[start : start + BATCH_SIZE], change, refusals)
            )
    except StoreError as error:
        if records:
            error.args = (f"{len(records):,} jobs were changed. As for the rest: {error}",)
        raise
    finally:
        _follow_up(store, records)
    report_refusals([refusals[job] for job in sorted(refusals)], bool(records), warn)
    return sorted(records, key=lambda record: record.id)


def _change_batch(
    ids: Sequence[int], change: Change, refusals: dict[int, str], transaction: Transaction
) -> list[Record]:
    def changed() -> Iterator[Record]:
        for record in filter(None, map(transaction.record, ids)):
            try:
                yield change(record, transaction)
            except Refused as refusal:
                refusals[record.id] = f"#{record.id} {refusal}."

    return transaction.records(in_ids(record.id for record in transaction.save_all(changed())))


def _follow_up(store: Store, records: Sequence[Record]) -> None:
    """Tell the supervisors and the daemon of these changed jobs."""
    for record in records:
        if record.state in STARTED:
            with suppress(OSError):  # the daemon passes it on too
                pass_on_requests(store.deck, record)
    if records:  # keeping a job back is no reason to start a daemon that the user has stopped
        ensure_daemon(
            store.deck, unless_stopped=all(r.state in ("held", "paused") for r in records)
        )


def report_refusals(refusals: Sequence[str], any_changed: bool, warn: Warn) -> None:
    """Warn of the jobs that an action did not apply to, or raise if it applied to none."""
    if refusals:
        more = f" {len(refusals) - 1} more were left alone too." if len(refusals) > 1 else ""
        if not any_changed:
            raise UserError(refusals[0] + more)
        warn(refusals[0] + more)


def cancel(store: Store, ids: Sequence[int], warn: Warn) -> list[Record]:
    """Cancel jobs, and return them. Running ones can be cancelled even on a full disk."""

    def stop(record: Record, transaction: Transaction) -> Record:
        return transitions.stop(record, "cancel", transaction.now)

    try:
        return apply(store, ids, stop, warn, _last_to_run_first)
    except StoreError:
        # The job that has filled the disk is the very one that must be stoppable now.
        records = store.read(lambda reader: reader.records(in_ids(ids)))
        if not all(record.state in STARTED for record in records):
            raise
        for record in records:
            pass_on_requests(store.deck, record._replace(stop="cancel"))
        return records


def _last_to_run_first(store: Reader, ids: Sequence[int]) -> list[int]:
    """Order jobs so that ending one frees no GPU, and ends no wait, for another of them."""
    states, waiters = store.states(ids), set(store.ids(waiting_for(ids)))
    order = store.parents_first(ids)[::-1]
    order.sort(key=lambda job: (states.get(job) in STARTED, 0 if job in waiters else job))
    return order


def cancel_elsewhere(job: FoundJob) -> None:
    """Ask a job's source to stop it."""
    record = job.record
    if record.state in ENDED:
        raise UserError(f"{job.host}:{record.id} is {record.state}; it has already ended.")
    assert job.source is not None
    job.source.cancel(record)


def unless_replaced(retry: Change, successors: Mapping[int, int], wanted: Container[int]) -> Change:
    """Wrap a retry so that it refuses a replaced job, unless the job is in `wanted`.

    Such a job's older options would overwrite the newer result.
    """

    def change(record: Record, store: Transaction) -> Record:
        if record.id in successors and record.id not in wanted:
            raise Refused(
                f"was replaced by #{successors[record.id]}, whose output it would overwrite. "
                f"To run it all the same: gpudeck retry {record.id}"
            )
        return retry(record, store)

    return change


def with_priority(record: Record, priority: int) -> Record:
    if record.state in ENDED:
        raise Refused(f"is {record.state}; it has already ended")
    options = record.spec.options.replace(priority=priority)
    return record._replace(spec=record.spec._replace(options=options))
