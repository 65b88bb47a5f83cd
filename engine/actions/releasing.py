"""Releases jobs. Those that a failing sweep held take the code that the user has mended since."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpudeck.engine.actions import control
from gpudeck.engine.actions.present_code import PresentCode
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.snapshots.changes import listed
from gpudeck.engine.store.queries import in_ids
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.intake import Intake

_HELD_FOR_FAILING = "state = 'held' AND json_extract(record, '$.held_by') = 'sweep'"


def release(
    context: DeckContext,
    new_intake: Callable[[ShellEnvironment | None], Intake],
    ids: Sequence[int],
) -> list[Record]:
    """Put held jobs back in the queue. One that has begun keeps its code, to go on with it."""
    where = f"{in_ids(ids)} AND {_HELD_FOR_FAILING} AND attempt = 0"
    held = context.store.read(lambda store: store.records(where))
    code = PresentCode(context.folder, new_intake)
    edits = code.edits(held)
    code.prepare(record for record in held if record.id in edits)

    def change(record: Record, store: Transaction) -> Record:
        return code.give(transitions.release(record), store)

    released = control.apply(context.store, ids, change, context.warn)
    if jobs := [record.id for record in released if record.id in code]:
        names = listed((name for job in jobs for name in edits[job]), 3)
        context.warn(f"{transitions.job_list(jobs)} will run the present code, as {names} changed.")
    return released
