"""Holds the sums that an attempt's supervisor keeps, and works out a job's usage from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.engine.jobs.record import AttemptRecord, Record
from gpudeck.engine.model.usage import Consumption


class Tally(NamedTuple):
    """Holds what one attempt has used so far. Each time on a GPU counts once for each GPU."""

    seconds: float = 0.0  # the time that `cpu_seconds` covers
    cpu_seconds: float = 0.0
    shared: float = 0.0  # the part of its GPUs' time that counts for other jobs on them
    watched: float = 0.0  # its own part of the time for which the driver gave a utilisation
    idle: float = 0.0  # of that
    alone: float = 0.0  # the watched time for which it had a GPU to itself
    busy: float = 0.0  # that time, weighted by the utilisation
    used_gpus: int | None = None  # how many of its GPUs were ever busy
    partial: bool = False  # some of its processes were out of sight, as those under srun are


def gpus_held(record: Record, attempt: AttemptRecord) -> int:
    """Return how many GPUs an attempt held. On a cluster it knows only those of its first node."""
    if record.spec.is_local:
        return len(attempt.gpus)
    options = record.spec.options
    return (len(attempt.gpus) or options.gpus or 0) * options.nodes


def consumption(record: Record, tallies: Sequence[Tally], now: float) -> Consumption:
    """Return a job's usage from the tallies of its attempts."""
    held = sum(
        max(0.0, (attempt.ended_at or now) - attempt.started_at) * gpus_held(record, attempt)
        for attempt in record.attempts
    )
    held = max(0.0, held - sum(tally.shared for tally in tallies))
    idle = min(held, sum(tally.idle for tally in tallies))
    alone = sum(tally.alone for tally in tallies)
    seen = [tally for tally in tallies if not tally.partial]
    seconds = sum(tally.seconds for tally in seen)
    return Consumption(
        held,
        idle if not held or any(tally.watched for tally in tallies) else None,
        round(100 * sum(tally.busy for tally in tallies) / alone, 1) if alone else None,
        round(sum(tally.cpu_seconds for tally in seen) / seconds, 2) if seconds else None,
    )
