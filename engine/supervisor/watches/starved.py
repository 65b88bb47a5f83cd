"""Warns of a GPU that waits for its data."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpudeck.common.units import format_duration, plural
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.probes.ranks import LOADER_WORKER
from gpudeck.engine.supervisor.watches.unused_gpu import is_measured
from gpudeck.engine.supervisor.watches.watch import Moment

WINDOW = 60.0  # seconds of steps
_LOW, _VERY_LOW = 60, 30  # percent; without workers, a low reading says less about the cause
_FLAT_OUT = 0.8  # a loader that keeps up sleeps, as its queue is full
_ON_DISK = 0.4
_FEWEST_STEPS = 5


class _Sample(NamedTuple):
    seconds: float
    moved: bool
    utilization: int  # of the busiest GPU
    workers: int
    running: float  # the share of the loading processes that compute, or wait for a CPU
    on_disk: float  # the share that wait for a disk


class StarvedWatch:
    """Compares a job's GPUs with the processes that feed them, over its latest steps."""

    def __init__(self, job: int) -> None:
        self._job = job
        self._samples: deque[_Sample] = deque()

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        samples, steps = self._samples, moment.steps
        gpus = [gpu for gpu in moment.gpus if is_measured(gpu) and len(gpu.jobs) <= 1]
        holders = {p.pid for gpu in gpus for p in gpu.processes if p.job == self._job}
        trainers = [process for process in moment.members if process.pid in holders]
        workers = _workers(moment.members, trainers)
        loaders = workers or trainers
        if not (gpus and loaders and steps.counting) or steps.occupied:
            samples.clear()
            return
        samples.append(
            _Sample(
                moment.seconds,
                steps.moved,
                max(gpu.utilization or 0 for gpu in gpus),
                len(workers),
                sum(process.state == "R" for process in loaders) / len(loaders),
                sum(process.state == "D" for process in loaders) / len(loaders),
            )
        )
        while len(samples) > 1 and moment.seconds - samples[1].seconds >= WINDOW:
            samples.popleft()
        is_full = moment.seconds - samples[0].seconds >= WINDOW
        is_stepping = steps.still < WINDOW / 4 and sum(s.moved for s in samples) >= _FEWEST_STEPS
        if is_full and is_stepping and (text := _verdict(samples)):
            yield JobWarning("starved", text)


def _workers(members: Sequence[Process], trainers: Sequence[Process]) -> list[Process]:
    """Return the processes that load data: PyTorch's by their name, or else a trainer's forks."""
    names = {process.pid: process.name for process in trainers}
    named = [process for process in members if process.name == LOADER_WORKER]
    return named or [p for p in members if p.pid not in names and names.get(p.parent) == p.name]


def _verdict(samples: Sequence[_Sample]) -> str | None:
    utilization = sum(sample.utilization for sample in samples) / len(samples)
    running = sum(sample.running for sample in samples) / len(samples)
    on_disk = sum(sample.on_disk for sample in samples) / len(samples)
    workers = max(sample.workers for sample in samples)
    if not 0 < utilization < _LOW:
        return None
    who = f"its {plural(workers, 'loader worker')}" if workers else "the training process"
    if on_disk >= _ON_DISK:
        cause = f"{who} waited for a disk"
        advice = "Copy the data to a local disk, or pack it into fewer files."
    elif running + on_disk < _FLAT_OUT:
        return None
    elif workers:
        cause = f"{who} never rested"
        advice = "Give the loader more workers and the job more CPUs, or prepare the data ahead."
    elif utilization < _VERY_LOW:
        cause = f"{who} kept a core busy, with no loader workers"
        advice = "Give the loader workers (num_workers), or use a larger batch."
    else:
        return None
    percent = max(1, round(utilization / 5) * 5)
    window = format_duration(WINDOW)
    return f"The GPU was about {percent}% busy over the last {window}, while {cause}. {advice}"
