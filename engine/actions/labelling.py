"""Sets the tags and notes of jobs in any state. Nothing else about a job changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gpudeck.common.errors import UserError
from gpudeck.common.options import text
from gpudeck.engine.actions.control import BATCH_SIZE
from gpudeck.engine.jobs import api_values
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.having import Words, tags_in
from gpudeck.engine.store.queries import in_ids
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction

Labelling = Callable[[Record], Record]
LONGEST_NOTE = 4000


def tagging(add: Words, remove: Words) -> Labelling:
    """Check the tags, and return the change that adds and removes them."""
    added, removed = set(tags_in("add", add)), set(tags_in("remove", remove))
    if not (added or removed):
        raise UserError("Say which tags to add or remove, like: gpudeck tag 12 --add paper")
    if both := added & removed:
        raise UserError(f"The tag '{min(both)}' cannot be both added and removed.")
    return lambda record: record._replace(tags=tuple(sorted({*record.tags, *added} - removed)))


def noting(note: object) -> Labelling:
    """Check a note, and return the change that sets it. An empty one clears it."""
    written = (api_values.optional("note", text, note) or "").strip()
    if len(written) > LONGEST_NOTE:
        raise UserError(f"A note holds {LONGEST_NOTE:,} characters, and this has {len(written):,}.")
    written = written.encode(errors="replace").decode()
    return lambda record: record._replace(note=written or None)


def label(store: Store, ids: Sequence[int], change: Labelling) -> list[Record]:
    """Change the jobs, and return them. No daemon is woken, as none has to act on it."""

    def batch(where: str, transaction: Transaction) -> list[Record]:
        records = []
        for before in transaction.records(where):
            records.append(after := change(before))
            if after != before:
                transaction.put(after)
        return records

    records = []
    for start in range(0, len(ids), BATCH_SIZE):
        if start:
            store.give_way()
        records += store.write(partial(batch, in_ids(ids[start : start + BATCH_SIZE])))
    return records
