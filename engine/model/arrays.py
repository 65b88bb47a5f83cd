"""Sums up the tasks of an array that gpudeck did not submit, such as `slurm:4411`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.state import ENDED, State

# An array is in the first of these states that any of its tasks is in.
_ORDER: tuple[State, ...] = (
    *("running", "paused", "queued", "held", "blocked"),
    *("failed", "lost", "cancelled", "pruned", "done"),
)


def array_of(row: JobRow) -> str | None:
    """Return what names the array that a job is a task of, if it is one."""
    if row.managed or not row.remote_id or "_" not in row.remote_id:
        return None
    return f"{row.host}:{row.remote_id.partition('_')[0]}"


def leading_task(tasks: Sequence[JobRow]) -> JobRow:
    """Return the task that says most about its array: a running one, or else one that ran."""
    return min(tasks, key=lambda task: (not task.attempt, _ORDER.index(task.state)))


def whole_array(tasks: Sequence[JobRow]) -> JobRow:
    """Return one row for all these tasks, which counts them by state."""
    counts = Counter(task.state for task in tasks)
    states = [state for state in _ORDER if counts[state]]
    tally = ", ".join(f"{counts[state]:,} {state}" for state in states)
    why = next((t.reason for t in tasks if t.reason and t.state not in ENDED), None)
    why = why or next((t.reason for t in tasks if t.reason), None)
    number = str(tasks[0].remote_id).partition("_")[0]
    ends = [task.ended_at or 0 for task in tasks]
    return tasks[0]._replace(
        id=int(number),
        remote_id=number,
        state=states[0],
        reason=f"{len(tasks):,} tasks: {tally}{f'; {why}' if why else ''}",
        gpus=(),
        started_at=min(filter(None, (task.started_at for task in tasks)), default=None),
        ended_at=max(ends) if states[0] in ENDED else None,
        progress=None,
        loss=None,
    )


def folded(rows: Iterable[JobRow]) -> list[JobRow]:
    """Return the rows with one for each array, where its first task stood."""
    slots: dict[object, list[JobRow]] = {}
    for place, row in enumerate(rows):
        slots.setdefault(array_of(row) or place, []).append(row)
    return [whole_array(each) if len(each) > 1 else each[0] for each in slots.values()]
