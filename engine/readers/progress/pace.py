"""Estimates the time left, counting the evaluations and saves that are still to come."""

from __future__ import annotations


class Pace:
    """Times the steps apart from the pauses between them.

    A progress bar's own estimate follows the last few steps, so it leaves out every pause. A
    pause that the run does not announce is spread over the steps instead.
    """

    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None
        self._working = 0.0  # seconds spent on the `_steps` that had no pause among them
        self._steps = 0
        self._paused_at: int | None = None
        self._pauses = 0
        self._gaps = 0.0  # seconds spent on the pauses and the `_gap_steps` around them
        self._gap_steps = 0
        self._first_pause = self._last_pause = 0

    def pause(self) -> None:
        """Note that an evaluation or a save comes before the next step."""
        if self._last:
            self._paused_at = self._last[1]

    def interrupt(self) -> None:
        """Leave out the time until the next step, as the job stands still."""
        self._last = self._paused_at = None

    def advance(self, clock: float, step: int) -> None:
        """Note the time at which the run reached a step."""
        last = self._last
        if last and step == last[1]:
            return
        self._last = clock, step
        paused_at, self._paused_at = self._paused_at, None
        # The first step pays for warming up, and a resumed bar leaps from 0 to its checkpoint.
        if last is None or last[1] == 0 or step < last[1] or clock < last[0]:
            return
        spent, steps = clock - last[0], step - last[1]
        if paused_at is None:
            if spent or self._working:  # else this is a backlog, read at one instant
                self._working += spent
                self._steps += steps
            return
        self._gaps += spent
        self._gap_steps += steps
        self._pauses += 1
        self._first_pause, self._last_pause = self._first_pause or paused_at, paused_at

    def left(self, step: int, total: int, stated_step_time: float | None) -> float | None:
        """Return the seconds until `total`. `stated_step_time` is the run's own estimate."""
        # Clocks in logs tick in whole seconds, so a short measurement is worse than the run's own.
        if self._working >= (10 if stated_step_time else 0.5):
            step_time = self._working / self._steps
        elif stated_step_time:
            step_time = stated_step_time
        elif self._gaps:
            return (total - step) * self._gaps / self._gap_steps
        else:
            return None
        left = (total - step) * step_time
        if self._pauses:
            pause = max(0.0, self._gaps - self._gap_steps * step_time) / self._pauses
            span = self._last_pause - self._first_pause
            period = span / (self._pauses - 1) if span > 0 else self._last_pause
            left += pause * max(0, (total - self._last_pause) // period)
        return left
