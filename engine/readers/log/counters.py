"""Keeps the things in a log that count, and picks the one that is the run's progress."""

from __future__ import annotations

from gpudeck.engine.model.run import Progress
from gpudeck.engine.readers.log.training_bar import TrainingBar
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.progress.position import Position

_LEFT_BEHIND = 100  # steps printed while a bar stands still, after which it is not the training


class Counters:
    """Holds a position for each way of counting: patterns, bars, steps and epochs."""

    def __init__(self) -> None:
        self.patterns = Position()  # by the user's own patterns
        self.bars = TrainingBar()
        self.lines = Position()  # by the steps that lines print
        self.epochs = Position()  # by lines that print only an epoch, which is then the step
        # Since the training bar was last seen:
        self.missed_frames = False
        self.lines_since_bar = 0

    def saw_bar(self) -> None:
        self.missed_frames, self.lines_since_bar = False, 0

    def count_step(self, reading: Reading, now: float) -> bool:
        """Take a line with a step, and return True if the run moved."""
        moved = self.lines.advance(reading, now)
        if moved:
            self.lines_since_bar += 1
        return moved

    def leading(self) -> Position:
        """Return the position that stands for the run's progress."""
        bars = self.bars
        if self.patterns.step is not None:
            return self.patterns
        if self.lines_since_bar > _LEFT_BEHIND and not (bars.labelled and bars.running):
            return self.lines
        if bars.confirmed:
            return bars.position
        if self.lines.step is not None:
            return bars.position if bars.running and not self.lines.total else self.lines
        if self.epochs.step is None or bars.running or bars.position.per_epoch:
            return bars.position
        return self.epochs

    def progress(self, stated_steps: int | None, stated_epochs: int | None) -> Progress | None:
        """Return the run's progress. Totals that it stated earlier fill in for missing ones."""
        position = self.leading()
        epochs = self.lines.total_epochs or stated_epochs
        if position is self.epochs:
            return position.progress(epochs, epochs)
        return position.progress(None if position is self.bars.position else stated_steps, epochs)

    def current_step(self) -> int | None:
        """Return the step to which a line that names none belongs."""
        if self.patterns.step is not None:
            return self.patterns.overall
        if self.bars.confirmed and self.leading() is self.bars.position:
            return None if self.missed_frames else self.bars.position.overall
        return self.lines.overall

    def count_epoch(self, reading: Reading, now: float) -> bool:
        """Take a line with an epoch and no step: a heading, or with metrics the epoch's end."""
        epoch, epochs = int(reading.epoch or 0), self.epochs
        if not reading.metrics:
            # `epoch: 50` among the run's settings is no heading.
            if not reading.total_epochs and epoch not in (0, 1, (self.lines.epoch or 0) + 1):
                return False
            self.bars.heading(reading)
        self.lines.advance(reading, now)
        epochs.advance(reading, now)
        done = epoch - epochs.first_epoch + (1 if reading.metrics else 0)
        return epochs.advance(Reading(step=done, total=epochs.total_epochs), now)

    def pause(self) -> None:
        for position in (self.patterns, self.bars.position, self.lines):
            position.pace.pause()
