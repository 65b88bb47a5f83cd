"""Decides which jobs start, as a pure function of the jobs, the machine and the time.

Jobs are taken by priority, then by age. When one cannot start, later ones may fill the gap:

- If we know when it can start, they may take what it needs only if they end by then.
- If we do not, they may until the jobs that were there before it have made room. From then
  on it waits only for those that passed it, and nothing more passes.

So no GPU idles behind a job that could not use it, and no job is passed for ever.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.engine.jobs.transitions import job_list
from gpudeck.engine.scheduling.inputs import Demand, Machine, RunningJob, WaitingJob
from gpudeck.engine.scheduling.pool import ResourcePool

LONG_GAP = 3600.0  # a gap this long is worth giving to a job of unknown length
RESERVATIONS = 8  # each costs every later job a check, and the rest get theirs in turn


class Plan(NamedTuple):
    """Says which jobs start, which are preempted, and why the others wait."""

    starts: dict[int, tuple[str, ...]]  # the UUIDs of each job's GPUs
    preempt: list[int]
    reasons: dict[int, str]  # for every other waiting job


class _Reservation(NamedTuple):
    """Keeps resources for a job that cannot start yet."""

    job: int
    pool: ResourcePool  # the machine as it will be once that job has started
    start: float | None
    draining: bool  # only jobs that passed it are still in its way

    def lets_pass(self, demand: Demand, now: float) -> bool:
        """Say whether a later job may use what is kept, in the time until it is needed."""
        if self.start is None:
            return False
        if demand.time is not None:
            return now + demand.time <= self.start
        return not self.draining and self.start - now > LONG_GAP


def schedule(
    waiting: Sequence[WaitingJob], running: Sequence[RunningJob], machine: Machine, now: float
) -> Plan:
    """Decide what to do now with each waiting job."""
    return _Pass(running, machine, now).run(sorted(waiting, key=_rank))


def _rank(job: WaitingJob | RunningJob) -> tuple[int, int]:
    return -job.priority, job.id


class _Pass:
    def __init__(self, running: Sequence[RunningJob], machine: Machine, now: float) -> None:
        self.now = now
        # Plans for the future count on the GPUs that are about to open.
        opened = (s._replace(closed=None) if s.opening else s for s in machine.slots)
        self.machine = machine._replace(slots=tuple(opened))
        self.pool = ResourcePool(machine, running)
        self.leaving = [job for job in running if job.stopping]
        # The jobs that will be here once those have left, with any that wait to replace them.
        self.staying = [job for job in running if not job.stopping]
        self.promised: int | None = None  # the first such replacement
        self.reservations: list[_Reservation] = []
        self.plan = Plan({}, [], {})

    def run(self, queue: list[WaitingJob]) -> Plan:
        refused: dict[Demand, list[int]] = {}
        for job in queue:
            # Free resources only shrink during a pass, so one refusal answers for its equals.
            if (alike := refused.get(job.demand)) is not None:
                alike.append(job.id)
            elif not (self._start(job) or self._make_room(job)):
                refused[job.demand] = [job.id]
                if len(self.reservations) < RESERVATIONS and (kept := self._reserve(job)):
                    self.reservations.append(kept)
        for demand, jobs in refused.items():
            self.plan.reasons.update(dict.fromkeys(jobs, self._reason(demand)))
        return self.plan

    def _start(self, job: WaitingJob) -> bool:
        guards = self._guards(job.demand)
        if self.promised is not None:
            guards.append(ResourcePool(self.machine, self.staying))
        if (uuids := self.pool.place(job.demand, guards)) is None:
            return False
        self.pool.add(self._commit(job, uuids))
        self.plan.starts[job.id] = uuids
        return True

    def _make_room(self, job: WaitingJob) -> bool:
        """Give the job the place of ones that are stopping, preempting as few more as will do."""
        victims = [r for r in self.staying if r.preemptible and r.priority < job.priority]
        if not (victims or self.leaving):
            return False
        guards = self._guards(job.demand)

        def place(without: list[RunningJob]) -> tuple[str, ...] | None:
            gone = {victim.id for victim in without}
            remaining = (other for other in self.staying if other.id not in gone)
            return ResourcePool(self.machine, remaining).place(job.demand, guards)

        if (uuids := place(victims)) is None:
            return False
        for spared in sorted(victims, key=lambda r: (-r.priority, r.since)):
            fewer = [victim for victim in victims if victim is not spared]
            if (found := place(fewer)) is not None:
                victims, uuids = fewer, found
        if not (victims or self.leaving):  # it needs only a GPU that is about to open
            return False
        self.staying = [other for other in self.staying if other not in victims]
        self.leaving += victims
        self.plan.preempt.extend(victim.id for victim in victims)
        blockers = [other.id for other in self.leaving if set(other.uuids) & set(uuids)]
        blockers = blockers or [other.id for other in self.leaving]
        self.plan.reasons[job.id] = f"waiting for {job_list(blockers)} to stop"
        self._commit(job, uuids)
        self.promised = self.promised or job.id
        return True

    def _reserve(self, job: WaitingJob) -> _Reservation | None:
        guards = self._guards(job.demand)
        if self.pool.place(job.demand) is not None:  # it only gives way to a job that is ahead
            return None
        earlier = [r for r in self.staying if _rank(r) < _rank(job) or r.since <= job.since]
        draining = ResourcePool(self.machine, earlier).place(job.demand) is not None
        jobs = sorted(
            self.staying if draining else earlier,
            key=lambda r: (r.ends_at is None, r.ends_at or 0, r.since),
        )

        def place(ended: int) -> tuple[str, ...] | None:
            return ResourcePool(self.machine, jobs[ended:]).place(job.demand, guards)

        # While the gap is open, only an end that we can foresee is worth keeping anything for.
        most = len(jobs) if draining else sum(r.ends_at is not None for r in jobs)
        if place(most) is None:
            return None
        ended = bisect_left(range(most), True, key=lambda count: place(count) is not None)
        pool, uuids = ResourcePool(self.machine, jobs[ended:]), place(ended) or ()
        start = jobs[ended - 1].ends_at if ended else self.now
        pool.add(RunningJob(job.id, job.priority, job.demand, uuids))
        return _Reservation(job.id, pool, start, draining)

    def _guards(self, demand: Demand) -> list[ResourcePool]:
        """List the reserved pools in which a job with this demand must fit as well."""
        return [kept.pool for kept in self.reservations if not kept.lets_pass(demand, self.now)]

    def _commit(self, job: WaitingJob, uuids: tuple[str, ...]) -> RunningJob:
        ends_at = None if job.demand.time is None else self.now + job.demand.time
        started = RunningJob(job.id, job.priority, job.demand, uuids, self.now, ends_at)
        self.staying.append(started)
        for guard in self._guards(job.demand):
            guard.add(started)
        return started

    def _reason(self, demand: Demand) -> str:
        if reason := self.pool.why_not(demand):
            return reason
        guards = []
        for kept in self.reservations:
            guards += [] if kept.lets_pass(demand, self.now) else [kept.pool]
            if self.pool.place(demand, guards) is None:
                hint = "; --time may let it by" if kept.start and not demand.time else ""
                return f"what is free is kept for #{kept.job}, which is ahead{hint}"
        return f"what is free is kept for #{self.promised}, which is ahead"
