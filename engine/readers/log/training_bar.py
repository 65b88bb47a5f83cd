"""Tells the training bar from the download, data set and evaluation bars around it."""

from __future__ import annotations

import re
from collections import deque

from gpudeck.engine.readers.log.bars import Bar
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.progress.position import Position
from gpudeck.engine.readers.progress.stages import (
    EVALUATING,
    LOADING,
    PREPARING,
    TRAIN,
    stage_of_label,
)

_EPOCH = re.compile(r"\bep(?:och)?[ :=#\[]*(\d{1,9})(?: ?(?:/|of) ?(\d{1,9}))?", re.IGNORECASE)
_VALUE = re.compile(r"[:=] *-?\d+\.\d")
_QUICKEST_STEP = 1e-3  # seconds
_EPOCHS = re.compile(r"\bepochs?(?: progress| loop)?$", re.IGNORECASE)


class TrainingBar:
    """Follows the bars of a log, and keeps the position of the one that counts training steps.

    A label settles it where there is one. The Trainer's bars have none, so then the training
    bar is the one that a loss is logged beside, or failing that the one that runs longest.
    """

    def __init__(self) -> None:
        self.position = Position()
        self.confirmed = False  # by its label, a heading or a loss
        self.closed = False  # the run has printed its closing summary
        self.by_trainer = False  # whose bar spans all epochs
        self.moved = False  # on the last frame
        self._main: Bar | None = None
        self._candidate: Bar | None = None  # the newest bar, if it may yet prove to be training
        self._outer: Bar | None = None  # a bar over the epochs, around the main one
        self._heading: Reading | None = None
        self._top_row = 0  # the rows above it are held by bars that the script left open
        self._passes = 0
        self._fitting = False
        self._side_totals: deque[int | None] = deque(maxlen=8)
        self._finished: dict[int | None, float] = {}  # the seconds that each total's bar took

    @property
    def running(self) -> bool:
        return self._main is not None and self._main.n != self._main.total

    @property
    def _at_end(self) -> bool:
        """Whether the bar has finished. One that erases itself may not show its last steps."""
        main = self._main
        if main is None or not main.total or not main.step_time:
            return not self.running
        return (main.total - main.n) * main.step_time <= 0.2 and main.n * 2 > main.total

    @property
    def labelled(self) -> bool:
        return self._main is not None and bool(self._main.label)

    def is_nested(self, row: int) -> bool:
        """Return whether a bar drawn this many rows below the cursor is inside another loop."""
        return row > self._top_row

    def see(self, bar: Bar, *, row: int, has_loss: bool, now: float) -> str | None:
        """Take a frame, and return its stage, which is `TRAIN` only for the training bar."""
        self.moved = False
        stage = self._stage_by_looks(bar, has_loss)
        if stage is None and self._continues(bar) and (self.confirmed or _VALUE.search(bar.label)):
            bar = bar._replace(label="")  # the script shows its latest results there
        if stage not in (None, TRAIN) or (bar.label and stage is None):
            if not self.confirmed and self._continues(bar):
                self._main, self.position = None, Position()  # it got its label a frame late
            return stage
        # A bar's closing frame is drawn on row 0, wherever the bar was.
        if self._main is None or (row < self._top_row and bar.n != bar.total):
            self._top_row = row
        nested = self.is_nested(row)
        if self._outer and (bar.label, bar.total) == (self._outer.label, self._outer.total):
            return None
        if stage == TRAIN and not bar.n and (bar.total is None or self._is_reset(bar)):
            return None
        if stage == TRAIN or self._takes_over(bar, nested):
            headed = self._heading is not None
            self._follow(bar, now, nested=nested)
            self.confirmed |= stage == TRAIN or headed
            return TRAIN
        if not nested:
            self._candidate = bar
        elif bar.total not in self._side_totals:
            self._side_totals.append(bar.total)
        return EVALUATING if self.confirmed or (nested and self.by_trainer) else None

    def heading(self, reading: Reading | None) -> None:
        """Take a line such as `Epoch 3/10`, which names the epoch of the next bar.

        None says that the epoch has gone by with no bar.
        """
        self._heading = reading

    def saw_loss(self, now: float, *, redrawn: bool) -> None:
        """Mark the running bar as the training bar, since a training loss was logged."""
        candidate = self._candidate
        live = candidate is not None and (redrawn or candidate.n != candidate.total)
        if candidate and live and (redrawn or not self.running or not self.confirmed):
            self._follow(candidate, now, nested=False)
        self.confirmed |= self.running or (redrawn and self._main is not None)
        if self._main and not self.confirmed and (self._main.step_time or 1) < _QUICKEST_STEP:
            self._main, self.position = (
                None,
                Position(),
            )  # it went through the data, before training

    def saw_trainer(self, now: float) -> None:
        """Note that the Trainer draws the bar, and forget any earlier epochs.

        Its one bar spans all epochs, so those were evaluations, or another run.
        """
        if not self.by_trainer:
            self.by_trainer = True
            if self._main and self.position.per_epoch and not _EPOCH.search(self._main.label):
                self.position = Position()
                self._follow(self._main, now, nested=False)

    def _stage_by_looks(self, bar: Bar, has_loss: bool) -> str | None:
        """Return the stage that a frame's own label, unit or loss points to."""
        if bar.keras:
            # `evaluate` and `predict` draw the same bar as `fit`, but under no heading.
            goes_on = self._main is not None and self._is_main(bar) and bar.n >= self._main.n
            self._fitting = self._heading is not None or (
                self._fitting and goes_on and not bar.once
            )
            return TRAIN if self._fitting else EVALUATING
        stage = stage_of_label(bar.label) if bar.label else None
        if stage in (EVALUATING, LOADING):
            return stage
        if has_loss and bar.n and (bar.label or not self._is_validation_loop(bar)):
            return TRAIN
        if bar.counts_data and stage in (None, TRAIN):
            return PREPARING if bar.label else LOADING
        return stage

    def _is_main(self, bar: Bar) -> bool:
        return self._main is not None and bar.total == self._main.total

    def _continues(self, bar: Bar) -> bool:
        """Return whether a frame is the main bar's next one, by its count and its clock."""
        main = self._main
        if main is None or not (self._is_main(bar) and self.running):
            return False
        return bar.n >= main.n and (bar.elapsed or 0) >= (main.elapsed or 0)

    def _is_reset(self, bar: Bar) -> bool:
        """Return whether Lightning has emptied its bar, but not yet numbered the next epoch."""
        main = self._main
        return (
            main is not None
            and not self.running
            and bar.label == main.label != ""
            and "v_num" in bar.postfix
        )

    def _is_validation_loop(self, bar: Bar) -> bool:
        """Return whether a bar with a loss is the shorter loop that follows a training loop."""
        main = self._main
        if main is None or not self.confirmed or not self._at_end or self.closed:
            return False
        return not _EPOCHS.search(main.label) and (bar.total or 0) < (main.total or 0)

    def _takes_over(self, bar: Bar, nested: bool) -> bool:
        """Return whether a bar with neither a label nor a loss is the training bar."""
        main = self._main
        if main is None or (self._heading and not self.confirmed):
            return True
        if nested:
            return self._is_main(bar) and self._outer is not None
        if main.label:
            return False
        if self._is_main(bar):
            over = self.closed or (self.by_trainer and self.confirmed and not self.running)
            return not over or (bar.n >= main.n and self._candidate is None)
        if self.confirmed or bar.total in self._side_totals or (main.total and not bar.total):
            return False
        if (took := self._finished.get(bar.total)) is not None:  # two loops, taking turns
            if abs(took - (main.elapsed or 0)) > 2:
                return took > (main.elapsed or 0)
            return (bar.total or 0) > (main.total or 0)
        return (bar.total or bar.n) * (bar.step_time or 0) >= (main.elapsed or 0)

    def _follow(self, bar: Bar, now: float, *, nested: bool) -> None:
        """Take a frame as the training bar's, and move the position to it."""
        main, named = self._main, _EPOCH.search(bar.label)
        next_epoch = (
            main and self.confirmed and (self._heading or (named and _EPOCH.search(main.label)))
        )
        if main is None or not (self._is_main(bar) or next_epoch):
            if main and self.running and (nested or _EPOCHS.search(main.label)):
                self._outer = main
            elif main and self._at_end:
                earlier = list(self._finished.items())[-7:]
                self._finished = dict([*earlier, (main.total, main.elapsed or 0)])
            self.position, self.confirmed, self.closed = Position(), False, False
            self._passes = 1 if bar.total in self._finished else 0
        elif bar.n < main.n:
            if self.closed:
                self.position, self.closed, self._passes = Position(), False, 0
            elif self._at_end or self._heading or self._outer:
                self._passes += 1
        self._main, self._candidate = bar, None
        reading = Reading(step=bar.n, total=bar.total, clock=bar.elapsed, step_time=bar.step_time)
        self.moved = self.position.advance(self._with_epoch(reading, bar, named), now)

    def _with_epoch(self, reading: Reading, bar: Bar, named: re.Match[str] | None) -> Reading:
        heading, self._heading = self._heading, None
        total_epochs = self._outer.total if self._outer else None
        first = self.position.first_epoch
        epoch: float
        if named:
            epoch = int(named[1])
            if lightning := "v_num" in bar.postfix:
                self.position.first_epoch = 0
            if named[2]:  # Lightning's Rich bar shows the last epoch's index, from 0
                total_epochs = int(named[2]) + (1 if lightning else 0)
        elif self.by_trainer:
            return reading
        elif heading and heading.epoch is not None:
            epoch, total_epochs = heading.epoch, heading.total_epochs
            self._passes = max(0, int(epoch) - first)
        elif self._passes or self._outer:
            epoch = self._passes + first
        elif self.position.per_epoch:
            return reading._replace(per_epoch=True)
        else:
            return reading
        return reading._replace(epoch=epoch, total_epochs=total_epochs, per_epoch=True)
