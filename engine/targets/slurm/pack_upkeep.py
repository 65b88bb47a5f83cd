"""Does for a pack what the daemon does in Slurm for each other job, and clears up after it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.slurm import tracking
from gpudeck.engine.targets.slurm.messages import CANCEL, FieldChange
from gpudeck.engine.targets.slurm.packing.tickets import WITHDRAWN, Tickets
from gpudeck.engine.targets.slurm.script import output_path
from gpudeck.engine.targets.slurm.updates import change_for


def look_after(
    store: Transaction, records: Iterable[Record], nice: Mapping[int, int]
) -> Iterator[tuple[str, FieldChange]]:
    """Take withdrawn points out of their packs, and yield the changes to make to allocations."""
    packs: dict[str, list[Record]] = {}
    for record in records:
        if record.remote and record.remote.packed:
            packs.setdefault(record.remote.token, []).append(record)
    for token in set(Tickets.tokens(store.deck)) - packs.keys():
        shutil.rmtree(Tickets(store.deck, token).path, ignore_errors=True)
        with suppress(OSError):  # each of its points has a link to it
            os.unlink(output_path(store.deck, token, None))
    for token, points in packs.items():
        leaving = {point.id: point for point in points if _is_leaving(point)}
        staying = [point for point in points if point.id not in leaving]
        # The last points stay, since it is through them that the allocation is cancelled.
        for point in leaving.values() if staying else ():
            if Tickets(store.deck, token).take(point.id, WITHDRAWN):
                store.save(tracking.detach(store, point))
        remote = points[0].remote
        assert remote is not None
        if not remote.id:
            continue
        if not staying and not remote.cancelled:
            yield remote.id, CANCEL
        elif staying and (change := _change_for(staying, nice)):
            yield remote.id, change


def _is_leaving(point: Record) -> bool:
    return point.remote is not None and point.remote.withdrawn and point.state not in STARTED


def _change_for(points: list[Record], nice: Mapping[int, int]) -> FieldChange | None:
    """Return the change that the most urgent point calls for, unless the pack is at work."""
    if any(point.state in STARTED for point in points):
        return None
    return change_for(max(points, key=lambda p: (p.state != "held", p.spec.options.priority)), nice)
