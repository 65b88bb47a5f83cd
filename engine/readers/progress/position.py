"""Tracks where a loop is, whether it counts steps over the whole run or within each epoch."""

from __future__ import annotations

from gpudeck.engine.model.run import Progress
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.metrics.source_metrics import Line
from gpudeck.engine.readers.progress.pace import Pace


class Position:
    """Holds one loop's step, epoch and pace, from its successive readings."""

    def __init__(self) -> None:
        self.step: int | None = None
        self.total: int | None = None
        self.epoch: float | None = None
        self.total_epochs: int | None = None
        self.first_epoch = 1
        self.per_epoch = False
        self.rose = False  # the step was seen to rise, under the present total
        self.pace = Pace()
        self._settled = False  # a change of epoch has shown how steps are counted
        self.step_epoch: float | None = None  # the epoch in which the step was printed
        self.stride = 1  # the steps between the last two readings
        self.from_zero = False
        self.lines: dict[str, Line] = {}  # where the log gave each figure
        self._before = 0  # the steps of earlier epochs, for a loop that prints no total
        self._step_time: float | None = None
        self._own_clock = False

    @property
    def epochs_done(self) -> int | None:
        if not self.per_epoch or self.step_epoch is None:
            return None
        return max(0, int(self.step_epoch) - self.first_epoch)

    @property
    def overall(self) -> int | None:
        """The step, counted from the start of the run."""
        if self.step is None or not self.per_epoch:
            return self.step
        return self.step + ((self.epochs_done or 0) * self.total if self.total else self._before)

    @property
    def ends_pass(self) -> bool:
        """Whether no further reading is to be expected before the total."""
        if self.step is None or not self.total:
            return False
        return self.step + self.stride + self.from_zero > self.total

    def advance(self, reading: Reading, now: float) -> bool:
        """Take a reading, and return True if the run moved."""
        if reading.epoch is not None:
            if self.step_epoch is not None and reading.epoch <= self.step_epoch - 1:
                self._before = 0  # another run
            self.epoch = reading.epoch
            if reading.epoch == 0:
                self.first_epoch = 0
        if reading.total_epochs:  # `Epoch 9/9` from 0 shows that 9 was the last index
            last_index = not self.first_epoch and reading.epoch == reading.total_epochs
            self.total_epochs = reading.total_epochs + (1 if last_index else 0)
        if reading.step is None:
            return False
        before, total = self.overall, self.total
        self._learn_counting(reading.step, reading.per_epoch)
        self.step, self.total = reading.step, reading.total or self.total
        self.step_epoch = self.epoch
        self.from_zero |= reading.step == 0
        if (rise := (self.overall or 0) - (before or 0)) > 0 and before is not None:
            self.stride = rise
        self._step_time = reading.step_time or self._step_time
        # A bar's clock starts again each epoch, and misses the validation in between.
        clock = None if self.per_epoch else reading.clock
        if self._own_clock != (clock is not None):
            self._own_clock, self.pace = clock is not None, Pace()
        self.pace.advance(now if clock is None else clock, self.overall or 0)
        is_same_loop = before is not None and total in (None, self.total)
        self.rose = is_same_loop and (self.rose or (self.overall or 0) > (before or 0))
        return self.overall != before

    def _learn_counting(self, step: int, seems_per_epoch: bool) -> None:
        if self.epoch is None or self.step_epoch is None or self.step is None:
            self.per_epoch = seems_per_epoch
        elif int(self.epoch) > int(self.step_epoch):
            if not self._settled:
                whole = self.epoch == int(self.epoch)  # the Trainer's epochs are fractions
                again = step < self.step or (step == self.step and seems_per_epoch)
                self.per_epoch, self._settled = whole and again, True
            self._before += self.step

    def progress(self, steps: int | None = None, epochs: int | None = None) -> Progress | None:
        """Return the progress and ETA. `steps` and `epochs` are totals known from elsewhere."""
        if self.step is None:
            return None
        total = self.total or (None if self.per_epoch else steps)
        end = total = total if total and total >= self.step else None
        epochs = self.total_epochs or (epochs if epochs and epochs >= (self.epoch or 0) else None)
        if self.per_epoch:
            end = total * epochs if total and epochs else None
        eta, step = None, self.overall or 0
        if end is not None:
            eta = 0.0 if step >= end else self.pace.left(step, end, self._step_time)
        return Progress(
            self.step,
            total,
            None if eta is None else round(eta, 1),
            epoch=self.epoch,
            total_epochs=epochs,
            per_epoch=self.per_epoch,
            epochs_done=self.epochs_done,
        )
