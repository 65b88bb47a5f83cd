"""Reads and writes the value of `--array`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from gpudeck.engine.batch_scripts.directives import Directives
from gpudeck.engine.model.batch_script import ArrayTask

_SPAN = re.compile(r"\[?(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?\]?")
_INVALID = "is an invalid job array specification. Write it like 0-15, 1,3,7, 0-15:4 or 0-15%2."


def array_tasks(directives: Directives, most: int) -> list[ArrayTask]:
    """List the tasks of a script's array in order, or none if it is no array."""
    if "array" not in directives:
        return []
    spans, percent, limit = directives.get("array").strip().partition("%")
    if percent and not re.fullmatch(r"\d{1,9}\]?", limit):
        raise directives.error("array", _INVALID)
    ids: set[int] = set()
    for span in spans.split(","):
        found = _SPAN.fullmatch(span.strip())
        if not found or int(found[2] or found[1]) < int(found[1]) or int(found[3] or 1) == 0:
            raise directives.error("array", _INVALID)
        ids.update(
            range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))[: most + 1]
        )
        if len(ids) > most:
            advice = "Raise max_jobs in the settings if you mean it."
            raise directives.error("array", f"has more than {most:,} tasks. {advice}")
    ordered = sorted(ids)
    step = int(found[1]) if (found := re.search(r":(\d+)", spans)) else 1  # as Slurm has it
    at_once = int(limit.rstrip("]") or 0) or None
    return [ArrayTask(task, len(ids), ordered[0], ordered[-1], step, at_once) for task in ordered]


def array_text(ids: Iterable[int], limit: int | None) -> str:
    """Write these tasks as a value for `--array`."""
    spans: list[list[int]] = []
    for task in sorted(ids):
        if spans and spans[-1][1] == task - 1:
            spans[-1][1] = task
        else:
            spans.append([task, task])
    text = ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
    return f"{text}%{limit}" if limit else text


def array_variables(task: ArrayTask) -> dict[str, str]:
    """Return the variables that describe the whole array, even to a task that is run again alone.

    Scripts divide their work by them.
    """
    values = {"ID": task.task_id, "COUNT": task.size, "MIN": task.lowest, "MAX": task.highest}
    return {f"SLURM_ARRAY_TASK_{k}": str(v) for k, v in {**values, "STEP": task.step}.items()}
