"""Estimates when the queue will be empty."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class ForecastJob(NamedTuple):
    """Holds what the forecast needs to know of one job."""

    id: int
    gpus: float  # a fraction for a job that shares
    seconds: float | None  # still to run
    parents: tuple[int, ...] = ()


def finish_time(
    running: Iterable[ForecastJob],
    queue: Sequence[ForecastJob],
    gpus: int,
    cpu_jobs: int,
    now: float,
) -> float | None:
    """Return when the last job would end, or None if any job's length is unknown.

    The queue is laid, in order, on the GPUs that are free first.
    """
    lanes = {True: [now] * gpus, False: [now] * cpu_jobs}  # when each GPU or CPU place is free
    ends: dict[int, float] = {}
    for job in (*running, *queue):
        free = lanes[job.gpus > 0]
        if job.seconds is None or len(free) < max(1, job.gpus):
            return None
        taken = [heapq.heappop(free) for _ in range(max(1, int(job.gpus)))]
        start = max([*taken, *(ends.get(parent, now) for parent in job.parents)])
        ends[job.id] = start + job.seconds
        share = job.gpus if 0 < job.gpus < 1 else 1
        for _ in taken:
            heapq.heappush(free, start + job.seconds * share)
    return max(ends.values(), default=None)
