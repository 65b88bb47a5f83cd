"""Adds up the GPU and CPU time that an attempt uses."""

from __future__ import annotations

import math
import resource
from collections.abc import Sequence

from gpudeck.engine.jobs.tally import Tally
from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.probes.processes import TICKS, Process

IDLE_GPU = 5  # percent
_LATELY = 5.0  # seconds; the driver's reading covers a second at most, and jumps about
_LONGEST_GAP = 30.0  # one reading says nothing of a longer time, as when the machine slept


class UsageMeter:
    """Keeps the tally of the attempt whose processes are this process's children."""

    def __init__(self, started: float) -> None:
        self.tally = Tally()
        self._started = self._sampled = started
        self._reaped_before = _reaped_cpu_seconds()
        self._used: set[str] = set()
        self._lately: float | None = None

    @property
    def utilization(self) -> int | None:
        """The recent utilisation of the GPUs that the job has to itself, in percent."""
        return None if self._lately is None else round(self._lately)

    def sample(self, members: Sequence[Process], gpus: Sequence[Gpu], now: float) -> None:
        """Count the time since the last sample as this one finds it."""
        seconds, self._sampled = min(max(0.0, now - self._sampled), _LONGEST_GAP), now
        tally, own_readings = self.tally, []
        for gpu in gpus:
            share = seconds / max(1, len(gpu.jobs))
            tally = tally._replace(shared=tally.shared + seconds - share)
            if gpu.utilization is None:
                continue
            is_idle = gpu.utilization < IDLE_GPU
            tally = tally._replace(watched=tally.watched + share, idle=tally.idle + share * is_idle)
            if not is_idle:
                self._used.add(gpu.uuid)
            if len(gpu.jobs) <= 1:  # the driver does not say whose work keeps a GPU busy
                own_readings.append(gpu.utilization)
        self._follow(own_readings, seconds)
        self.tally = tally._replace(
            alone=tally.alone + seconds * len(own_readings),
            busy=tally.busy + seconds * sum(own_readings) / 100,
            used_gpus=len(self._used) if tally.watched else None,
            partial=tally.partial or any(process.name == "srun" for process in members),
        )
        self.count_cpu(members, now)

    def count_cpu(self, members: Sequence[Process], now: float) -> None:
        """Count the CPU time of these living processes, and of those that have ended."""
        living = sum(process.ticks for process in members) / TICKS
        used = living + _reaped_cpu_seconds() - self._reaped_before
        self.tally = self.tally._replace(
            seconds=max(0.0, now - self._started), cpu_seconds=max(used, self.tally.cpu_seconds)
        )

    def _follow(self, readings: Sequence[int], seconds: float) -> None:
        mean = sum(readings) / len(readings) if readings else None
        if mean is None or self._lately is None:
            self._lately = mean
        else:
            self._lately = mean + (self._lately - mean) * math.exp(-seconds / _LATELY)


def _reaped_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
