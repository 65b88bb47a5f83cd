"""Works out what jobs should request next time, from what they used."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from gpudeck.common.units import format_duration, format_size, plural
from gpudeck.engine.jobs.tally import Tally
from gpudeck.engine.model.digest import Advice
from gpudeck.engine.model.job import Job, Request

MARGIN = 1.25
_WORTH_CHANGING = 1.5  # a request that is this many times what it should be
_LONG_ENOUGH = 30.0  # seconds; in less, a GPU's work may fall between the driver's readings
_GIB = 1 << 30


class _Need(NamedTuple):
    """Holds an amount that a job needed, and how that is known."""

    amount: float
    evidence: str
    fell_short: bool = False


class Needs:
    """Keeps the most that any of several like jobs needed of each thing."""

    def __init__(self, name: str) -> None:
        self._name, self._jobs = name, list[str]()
        self._request, self._on_cluster = Request(0), False
        self._most: dict[str, _Need | None] = {}  # None where one of them did not show it

    def add(self, job: Job, tally: Tally, *, on_cluster: bool) -> None:
        """Take a job that has ended, with the tally of its last attempt."""
        needs = dict(_of_success(job, tally) if job.state == "done" else _of_failure(job))
        if needs:
            self._jobs.append(job.ref)
            self._request, self._on_cluster = job.request, on_cluster
        for name, need in needs.items():
            known = self._most.setdefault(name, need)
            if known and (need is None or need.amount > known.amount):
                self._most[name] = need

    def advice(self) -> Advice | None:
        """Return what to request, if that differs enough from what the latest of them did."""
        rounding = {"time": round_time, "memory": round_size, "cpus": math.ceil, "gpus": int}
        needs = {name: need for name, need in self._most.items() if need}
        amounts = {name: rounding[name](need.amount) for name, need in needs.items()}
        changes = [
            f"--{name} {_written(name, amounts[name])} ({need.evidence}{self._asked(name)})"
            for name, need in needs.items()
            if need.fell_short or self._is_off(name, amounts[name])
        ]
        if not changes:
            return None
        time, memory, cpus, gpus = map(amounts.get, rounding)
        return Advice(self._name, self._jobs, time, memory, cpus, gpus, ", ".join(changes))

    def _is_off(self, name: str, amount: int) -> bool:
        asked = getattr(self._request, name)
        if name == "gpus":
            return bool(amount < asked)
        if not asked:  # a cluster then gives its default, which is seldom right
            return self._on_cluster
        return bool(asked >= amount * _WORTH_CHANGING or asked * MARGIN < amount)

    def _asked(self, name: str) -> str:
        asked = getattr(self._request, name)
        return f"; asked for {_written(name, asked)}" if asked else ""


def _of_success(job: Job, tally: Tally) -> Iterable[tuple[str, _Need | None]]:
    # A job that was queued again may have gone on from where it was.
    took = sum((attempt.ended_at or 0) - attempt.started_at for attempt in job.attempts)
    last = (job.ended_at or 0) - (job.started_at or 0)
    took = took if "resume_args" in job.options or job.kind == "train" else last
    if "pack" not in job.options:  # whose limit is that of an allocation for many points
        yield "time", _Need(took * MARGIN, f"took {format_duration(took)}")
    peak, cores = job.peak.memory, job.usage.cpu_cores
    seen = not tally.partial
    yield "memory", _Need(peak * MARGIN, f"used {format_size(peak)}") if peak and seen else None
    nodes = job.options.get("nodes", 1)
    if cores is None or not seen or nodes > 1:
        yield "cpus", None
    else:
        yield "cpus", _Need(max(1.0, cores * MARGIN - 0.3), f"used {cores:.1f}")
    if tally.used_gpus is None or tally.watched < _LONG_ENOUGH * len(job.gpus) or nodes > 1:
        yield "gpus", None
    else:
        used = f"kept {plural(tally.used_gpus, 'GPU')} busy" if tally.used_gpus else "used no GPU"
        yield "gpus", _Need(tally.used_gpus, used)


def shortfall(job: Job) -> float | None:
    """Return how much to request of the time or the RAM that a job ran out of."""
    return next((need.amount for _, need in _of_failure(job) if need), None)


def _of_failure(job: Job) -> Iterable[tuple[str, _Need | None]]:
    cause = job.diagnosis and job.diagnosis.cause
    if cause == "time_limit" and job.started_at and job.ended_at:
        took, done = job.ended_at - job.started_at, job.progress and job.progress.fraction
        if done and len(job.attempts) == 1:
            yield "time", _Need(took / done * MARGIN, f"ran out of time at {done:.0%}", True)
        else:
            yield "time", _Need(2 * max(took, job.request.time or 0), "ran out of time", True)
    elif cause == "host_oom" and (had := max(job.request.memory or 0, job.peak.memory or 0)):
        yield "memory", _Need(2 * had, "ran out of RAM", True)


def round_time(seconds: float) -> int:
    unit = 3600 if seconds > 4 * 3600 else 900 if seconds > 3600 else 300
    return max(1, math.ceil(seconds / unit)) * unit


def round_size(size: float) -> int:
    unit = _GIB if size > _GIB else _GIB // 4
    return math.ceil(size / unit) * unit


def _written(name: str, amount: float) -> str:
    """Write an amount as its option takes it."""
    return {"time": format_duration, "memory": format_size}.get(name, str)(amount)
