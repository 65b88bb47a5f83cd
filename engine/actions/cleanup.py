"""Removes ended jobs, and frees what they left. Outputs are never touched."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.actions.control import Warn, report_refusals
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.checkpoint_owners import before_deleting_logs
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.timeline import forget_removed
from gpudeck.engine.model.state import ENDED
from gpudeck.engine.snapshots.old_trees import old_trees
from gpudeck.engine.store.queries import FINISHED, Reader, in_ids
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction

SNAPSHOT_GRACE = 3600.0  # a snapshot is taken just before its jobs are stored


class Freed(NamedTuple):
    """Counts the logs and snapshots that `gc` deletes, and their size."""

    logs: int
    snapshots: int
    bytes: int


def remove(store: Store, ids: Sequence[int], warn: Warn) -> list[int]:
    """Delete the ended jobs that nothing waits for, with their folders, and return their ids."""

    def forget(transaction: Transaction) -> tuple[list[Record], list[str]]:
        gone, refusals = [], []
        for record in transaction.records(in_ids(ids)):
            if record.state not in ENDED:
                refusals.append(f"#{record.id} is {record.state}; cancel it first.")
            elif record.remote:
                refusals.append(f"#{record.id} is still being withdrawn from the cluster.")
            elif waiting := transaction.children(record.id):
                refusals.append(f"#{record.id} is still needed by #{waiting[0].id}.")
            else:
                gone.append(record)
        if gone:
            transaction.remove(record.id for record in gone)
        return gone, refusals

    records, refusals = store.write(forget)
    report_refusals(refusals, bool(records), warn)
    before_deleting_logs(store.deck, lambda since: records)
    for record in records:
        _delete_folder(store.deck, record, warn)
    if records:
        forget_removed(store.deck)
        store.write(_drop_unused_submitters)
    if snapshots := {record.spec.snapshot[1] for record in records if record.spec.snapshot}:
        for snapshot in snapshots - store.read(lambda reader: _snapshots_of(reader, "1")):
            shutil.rmtree(snapshot, ignore_errors=True)
    return [record.id for record in records]


def collect_garbage(store: Store, older_than: float, *, dry_run: bool = False) -> Freed:
    """Delete the logs and snapshots of jobs that ended `older_than` seconds ago or more.

    Jobs keep their records, results and metrics.
    """
    cutoff = time.time() - older_than
    old = f"{FINISHED} AND ended_at <= {cutoff!r}"
    logs = [
        path
        for job, attempts in store.read(lambda reader: reader.select("id, attempt", old))
        for number in range(1, attempts + 1)
        if os.path.isfile(path := JobFolder(store.deck, job).attempt(number).log)
        and not os.path.islink(path)
    ]
    folder = store.deck.snapshots
    taken = [f"{folder}/{name}" for name in os.listdir(folder)] if os.path.isdir(folder) else []
    known = store.read(lambda reader: _snapshots_of(reader, "1"))
    needed = store.read(lambda reader: _snapshots_of(reader, f"NOT ({old})"))
    snapshots = [
        path
        for path in set(taken) - needed
        if path in known or os.path.getmtime(path) < time.time() - SNAPSHOT_GRACE
    ]
    files = [f"{top}/{name}" for s in snapshots for top, _, names in os.walk(s) for name in names]
    freed = Freed(len(logs), len(snapshots), sum(map(os.path.getsize, logs + files)))
    if not dry_run:
        before_deleting_logs(
            store.deck,
            lambda since: store.read(
                lambda reader: reader.records(f"{old} AND ended_at >= ?", since)
            ),
        )
        for path in logs:
            os.unlink(path)
        for path in snapshots:
            shutil.rmtree(path, ignore_errors=True)
    return freed


def _delete_folder(deck: DeckFolder, record: Record, warn: Warn) -> None:
    """Delete a job's folder, but nothing of the user's that is in it."""
    folder = JobFolder(deck, record.id).path
    for number, tree in old_trees(deck, record).items():
        if tree.startswith(f"{folder}/"):
            os.renames(tree, tree := f"{deck.path}/kept/{record.id}-attempt-{number}")
        warn(f"#{record.id} left files in {tree}. They stay there.")
    shutil.rmtree(folder, ignore_errors=True)


def _snapshots_of(store: Reader, where: str) -> set[str]:
    records = store.records(f"({where}) AND instr(record, '\"snapshot\": [')")
    return {record.spec.snapshot[1] for record in records if record.spec.snapshot}


def _drop_unused_submitters(store: Transaction) -> None:
    """Delete the stored environments that no job needs, since they hold tokens."""
    used = {name for (name,) in store.select("submitter")}
    for name in set(os.listdir(store.deck.submitters)) - used:
        with suppress(FileNotFoundError):
            os.unlink(f"{store.deck.submitters}/{name}")
