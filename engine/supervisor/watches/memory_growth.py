"""Warns of memory that grows steadily, and will run out before the run ends."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpudeck.common.memory import system_memory
from gpudeck.common.units import format_duration, format_size
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.median import median
from gpudeck.engine.supervisor.watches.watch import Moment

WINDOW = 10.0  # seconds; only the least use in each counts, as peaks come and go
_PARTS = 6  # a span is cut into this many, and each must be higher than the last
_SPANS = (1, 4, 16, 64, 256)  # windows in a part: a leak may grow by the step or by the epoch
_STEADY = 0.7  # growth that slows by more than this is a cache that is filling up
_REACH = 30  # growth is trusted to go on for this many times as long as it was seen
_SOON = 3600.0  # stands for the end of a run whose length is unknown
_RAM_ADVICE = "Look for a list or a cache that grows with each step, or ask for more --memory."
_GPU_ADVICE = "Look for tensors that are kept, such as a loss that is summed without .item()."


class _Trend:
    """Follows one kind of memory, and keeps a forecast for it."""

    def __init__(self, what: str, advice: str) -> None:
        self.text: str | None = None
        self._what, self._advice = what, advice
        self._floors: deque[tuple[float, int]] = deque(maxlen=_PARTS * _SPANS[-1])
        self._open: tuple[float, int] | None = None  # the window's start, and its least so far

    def add(self, seconds: float, used: int) -> bool:
        """Take a reading, and say whether it closed a window, so that a forecast is due."""
        start, least = self._open or (seconds, used)
        self._open = start, min(least, used)
        if seconds - start >= WINDOW:
            self._floors.append(self._open)
            self._open = None
        return self._open is None

    def forecast(self, used: int, free: int, asked: int | None, left: float) -> None:
        """Work out whether it lasts for the `left` seconds until the run ends."""
        # The next limit is what the job asked for, or once past that, all that there is.
        most = asked if asked and used < asked < used + free else used + free
        floors, self.text = list(self._floors), None
        for size in _SPANS:
            if not (growth := _steady_growth(floors, size)):
                continue
            rate, seen = growth
            if (lasts := max(0, most - used) / rate) < min(left, _REACH * seen):
                self.text = (
                    f"Its {self._what} grows by {format_size(rate * 60)} a minute. At "
                    f"{format_size(used)} now, it will reach its limit of {format_size(most)} in "
                    f"about {format_duration(lasts)}. {self._advice}"
                )
                return


class MemoryGrowthWatch:
    """Follows a job's RAM, and its memory on each GPU, from its first steps on."""

    def __init__(self, job: int, options: JobOptions) -> None:
        self._job, self._options = job, options
        self._ram = _Trend("RAM", _RAM_ADVICE)
        self._gpus: dict[str, _Trend] = {}

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        if not moment.steps.counting:  # loading a model looks like a leak
            return
        options, progress = self._options, moment.summary.progress
        ends = (progress and progress.eta, options.time - moment.seconds if options.time else None)
        left = min((end for end in ends if isinstance(end, int | float)), default=_SOON)
        if self._ram.add(moment.seconds, moment.memory):
            self._ram.forecast(moment.memory, system_memory().available, options.memory, left)
        for gpu in moment.gpus:
            used = sum(p.memory or 0 for p in gpu.processes if p.job == self._job)
            if used and gpu.memory_total and gpu.memory_used and not gpu.unified:
                if gpu.uuid not in self._gpus:
                    self._gpus[gpu.uuid] = _Trend(f"memory on GPU {gpu.label}", _GPU_ADVICE)
                if (trend := self._gpus[gpu.uuid]).add(moment.seconds, used):
                    free = gpu.memory_total - gpu.memory_used
                    trend.forecast(used, free, options.gpu_memory, left)
        texts = (trend.text for trend in (self._ram, *self._gpus.values()))
        if text := next(filter(None, texts), None):
            yield JobWarning("memory_growth", text)


def _steady_growth(floors: Sequence[tuple[float, int]], size: int) -> tuple[float, float] | None:
    """Return the bytes a second of a steady rise over the latest span, and the span's seconds."""
    if len(span := floors[-_PARTS * size :]) < _PARTS * size:
        return None
    parts = [span[start : start + size] for start in range(0, len(span), size)]
    lows = [min(used for _, used in part) for part in parts]
    rises = [after - before for before, after in pairwise(lows)]
    if min(rises) <= 0 or sum(rises[-2:]) < _STEADY * sum(rises[:2]):
        return None
    part_seconds = (parts[-1][0][0] - parts[0][0][0]) / len(rises)
    return median(rises) / part_seconds, part_seconds * _PARTS
