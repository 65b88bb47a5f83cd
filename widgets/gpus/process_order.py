"""Puts the process list in order, flat or as a tree."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpudeck.engine.model.gpu_activity import ListedProcess

# What each order goes by. None comes last, whichever way the list runs.
ORDERS: dict[str, Callable[[ListedProcess], Any]] = {
    "GPU": lambda p: p.gpu and [int(part) for part in p.gpu.split(":")],
    "memory": lambda p: None if p.gpu_memory is None else -p.gpu_memory,
    "SM": lambda p: None if p.sm is None else -p.sm,
    "CPU": lambda p: None if p.cpu is None else -p.cpu,
    "RAM": lambda p: None if p.host_memory is None else -p.host_memory,
    "age": lambda p: p.started_at,
    "user": lambda p: p.user,
    "pid": lambda p: p.pid,
}


class Entry(NamedTuple):
    """One row of the list."""

    process: ListedProcess
    branch: str = ""  # the tree's lines before its command


def arrange(
    processes: Sequence[ListedProcess], order: str, *, reverse: bool, tree: bool
) -> list[Entry]:
    """Sort the processes. In a tree each comes under its parent, and siblings are sorted."""
    value = ORDERS[order]
    listed = sorted((p for p in processes if tree or p.gpu), key=lambda p: p.pid)
    known = sorted((p for p in listed if value(p) is not None), key=value, reverse=reverse)
    listed = known + [p for p in listed if value(p) is None]
    return _as_tree(listed) if tree else [Entry(process) for process in listed]


def _as_tree(listed: list[ListedProcess]) -> list[Entry]:
    parents = {process.pid: process.parent for process in listed}
    children: dict[int | None, list[ListedProcess]] = {}
    by_pid = {process.pid: process for process in listed}
    placed: set[int] = set()
    for process in listed:  # an ancestor that is on no GPU takes the place of its first descendant
        line = [process] if process.gpu or process.pid not in placed else []
        while line and (above := by_pid.get(line[-1].parent or 0)):
            if above.gpu or above.pid in placed or above in line:
                break
            line.append(above)
        for each in line:
            placed.add(each.pid)
            children.setdefault(each.parent if each.parent in parents else None, []).append(each)
    entries = []
    waiting = [(root, "", "") for root in reversed(children.get(None, []))]
    while waiting:
        process, branch, indent = waiting.pop()
        entries.append(Entry(process, branch))
        for place, child in enumerate(reversed(children.pop(process.pid, []))):
            fork, below = ("├ ", "│ ") if place else ("└ ", "  ")
            waiting.append((child, indent + fork, indent + below))
    return entries
