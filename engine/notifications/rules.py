"""Decides what is news about one batch of jobs. It does no I/O.

A batch is a group or, of the jobs in none, those that were queued together, as a sweep's are. It
speaks with one voice: of its first start, of each new cause of failure, and of its end.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpudeck.engine.model.state import STARTED, State
from gpudeck.engine.model.warning import SILENT, JobWarning
from gpudeck.engine.notifications.ledger import Mark, Notice

REPEAT = 3600.0  # the least time between two warnings of one kind about one batch


class Member(NamedTuple):
    """What the rules know of one job."""

    id: int
    state: State
    attempt: int = 0
    ended_at: float | None = None
    cause: str | None = None  # of a job that failed, was lost or diverged
    held_for: str | None = None  # why its sweep held it
    warnings: tuple[str, ...] = ()  # their kinds


class Batch(NamedTuple):
    """A batch's jobs that are unfinished, or have ended lately."""

    members: Sequence[Member]
    is_group: bool  # and not one job by itself
    is_open: bool = False  # a program is still adding to it

    @property
    def is_idle(self) -> bool:
        """Whether none of its jobs will run unless the user steps in."""
        stopped = (job.ended_at is not None or job.state == "blocked" for job in self.members)
        return not self.is_open and all(stopped)


def with_silence(warnings: Sequence[JobWarning], reason: str | None) -> Sequence[JobWarning]:
    """Return a running job's warnings. One that is silent and idle is hung, steps or none."""
    if reason and reason.startswith(SILENT) and all(each.kind != "hung" for each in warnings):
        return [JobWarning("hung", f"It has been {reason}."), *warnings]
    return warnings


def news(
    batch: Batch, mark: Mark, events: Collection[str], now: float
) -> tuple[list[Notice], Mark]:
    """Return what is to be told of a batch, and its mark once that is done."""
    jobs = [job for job in batch.members if job.ended_at is None or job.ended_at > mark.ended_at]
    ended = sorted((job for job in jobs if job.ended_at), key=lambda job: job.ended_at or 0)
    sums_up = "done" in events or (batch.is_group and "group_ended" in events)
    if not batch.is_group and any(job.cause for job in ended):
        sums_up = "failed" in events
    is_over = bool(ended) and batch.is_idle
    told, notices = dict(mark.told), []
    for key, notice in _events(jobs, [] if is_over and sums_up else ended, events):
        if key not in told:
            told[key] = now
            notices.append(notice)
    notices += _warnings(jobs, told, events, now)
    if not is_over:
        return notices, mark._replace(told=told)
    # Whoever cancels jobs knows of it.
    if sums_up and any(job.state != "cancelled" for job in ended):
        about = "batch_ended" if len(batch.members) > 1 else "ended"
        notices.append(Notice(about, [job.id for job in ended]))
    if not (notices or told or batch.is_group):
        return [], mark  # most jobs end so, and need no room in the ledger
    return notices, Mark(ended[-1].ended_at or 0, {})


def _events(
    jobs: Sequence[Member], ended: Sequence[Member], events: Collection[str]
) -> Iterator[tuple[str, Notice]]:
    """Yield notices, each with a key that is the same for those of which one is enough."""
    for job in jobs:
        has_run = job.state in STARTED or (job.ended_at and job.attempt)
        if has_run and "started" in events:
            yield "started", Notice("started", [job.id])
        if job.held_for and ("failed" in events or "group_ended" in events):
            yield f"held: {job.held_for}", Notice("held", [job.id])
    for job in ended:
        if job.cause and "failed" in events:
            yield f"failed: {job.cause}", Notice("ended", [job.id])


def _warnings(
    jobs: Sequence[Member], told: dict[str, float], events: Collection[str], now: float
) -> list[Notice]:
    """Return notices of new warnings, and add them to `told`. Each attempt's is told once."""
    concerned: dict[str, set[int]] = {}
    due = {k for job in jobs for k in job.warnings if now - told.get(k, -REPEAT) >= REPEAT}
    for job in jobs:
        for kind in due.intersection(job.warnings):
            about = "hung" if kind == "hung" and "hung" in events else "warning"
            if about in events and (key := f"{kind}: {job.id}.{job.attempt}") not in told:
                told[kind] = told[key] = now
                concerned.setdefault(about, set()).add(job.id)
    return [Notice(about, sorted(ids)) for about, ids in concerned.items()]
