"""Warns of a run whose steps have become much slower than they were."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence

from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.run import Progress
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.median import median
from gpudeck.engine.supervisor.watches.watch import Moment

# A stretch is at least this long, and has at least this many readings.
STRETCH, _READINGS = 15.0, 5
_USUAL, _LATELY = 3, 3  # stretches: the fewest that set the usual pace, and those that are judged
_REMEMBERED = 480
_SLOWER = 1.5
_PAUSE = 3  # times the median wait for a move


class SlowdownWatch:
    """Compares the time that a step takes lately with what is usual for the run."""

    def __init__(self) -> None:
        self._last: tuple[float, Progress] | None = None  # the latest move
        self._readings: list[tuple[float, int]] = []  # the seconds and the steps of each move
        self._stretches: deque[float] = deque(maxlen=_REMEMBERED)  # seconds per step
        self._total: int | None = None
        self._paces: tuple[float, float] | None = None  # now and usually, while it is slow

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        steps, progress = moment.steps, moment.summary.progress
        if steps.occupied or not (steps.counting and progress):
            self._last = None
        elif steps.moved:
            self._time(moment.seconds, progress)
        if self._paces:
            now, usual = self._paces
            yield JobWarning(
                "slowdown",
                f"A step takes {now:.3g}s, which is {now / usual:.1f} times its usual "
                f"{usual:.3g}s. {_advice(moment.gpus)}",
            )

    def _time(self, seconds: float, progress: Progress) -> None:
        if progress.total != self._total:  # another loop has a pace of its own
            self._total, self._last, self._paces = progress.total, None, None
            self._readings.clear()
            self._stretches.clear()
        last, self._last = self._last, (seconds, progress)
        if last is None or last[1].epochs_done != progress.epochs_done:
            return
        if (made := (progress.step or 0) - (last[1].step or 0)) <= 0:
            return
        self._readings.append((seconds - last[0], made))
        if len(self._readings) >= _READINGS and sum(r[0] for r in self._readings) >= STRETCH:
            self._stretches.append(_pace(self._readings))
            self._readings.clear()
            self._paces = _slowed(list(self._stretches))


def _pace(readings: Sequence[tuple[float, int]]) -> float:
    """Return the seconds for a step, leaving out any pause that the run did not announce."""
    longest = _PAUSE * median(seconds for seconds, _ in readings)
    kept = [(seconds, made) for seconds, made in readings if seconds <= longest]
    return sum(seconds for seconds, _ in kept) / sum(made for _, made in kept)


def _slowed(stretches: Sequence[float]) -> tuple[float, float] | None:
    earlier, lately = stretches[:-_LATELY], stretches[-_LATELY:]
    if len(earlier) < _USUAL:
        return None
    # The earlier half, so that a slowdown does not become the usual pace as soon as it is seen.
    usual = median(earlier[: max(_USUAL, len(earlier) // 2)])
    return (median(lately), usual) if min(lately) > _SLOWER * usual > 0 else None


def _advice(gpus: Sequence[Gpu]) -> str:
    for gpu in gpus:
        if len(gpu.jobs) > 1 or any(p.user and not p.graphics for p in gpu.foreign):
            return f"Other work shares GPU {gpu.label}; `gpudeck gpus` shows whose."
        if gpu.throttling:
            why = ", ".join(gpu.throttling)
            return f"GPU {gpu.label} is throttled ({why}); check its cooling and power limit."
    return "Look for other work on its CPUs or disk, for swapping, or for a list that grows."
