"""Keeps the things in a log that count, and picks the one that is the run's progress."""

from __future__ import annotations

from gpudeck.engine.model.run import Progress
from gpudeck.engine.readers.log.training_bar import TrainingBar
from gpudeck.engine.readers.metrics.names import is_held_out, is_training_loss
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
        self._printed_epochs: int | None = None
        self._epochs_end = False  # some line has been seen to close an epoch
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
            if self.lines_since_bar > 1:
                self.bars.heading(None)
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
        # Nothing shows that this bar is the training's, so it yields to what is known to be.
        running = bars.running and bars.position.total is not None
        if self.lines.step is not None:
            goes_on = running or (bars.running and bars.position.rose and not self.lines_since_bar)
            is_lone = not (self.lines.total or self.lines.rose)
            return bars.position if goes_on and is_lone else self.lines
        if self.epochs.step is None or bars.position.per_epoch:
            return bars.position
        return bars.position if running and self.epochs.step != self.epochs.total else self.epochs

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

    def count_epoch(self, reading: Reading, now: float, *, ended: bool) -> bool:
        """Take a line with an epoch and no step, which heads the epoch unless it has `ended`."""
        epoch, epochs = int(reading.epoch or 0), self.epochs
        if not ended:
            self.bars.heading(reading)
        elif any(map(is_training_loss, reading.metrics)):
            self.bars.heading(None)
        first_epoch = epochs.first_epoch
        is_new = epoch != epochs.epoch
        self.lines.advance(reading, now)
        epochs.advance(reading, now)
        if reading.metrics and all(map(is_held_out, reading.metrics)):
            epochs.first_epoch = first_epoch  # an evaluation before training
        done = max(0, epoch - epochs.first_epoch + ended, 0 if is_new else epochs.step or 0)
        self._epochs_end |= ended
        if epochs.rose and not self._epochs_end:
            done = epoch  # nothing shows that these lines come before their epochs
        self._printed_epochs = total = reading.total_epochs or self._printed_epochs
        if total and epoch <= total:
            done = min(done, total)
        return epochs.advance(Reading(step=done, total=total), now)

    def restart_lines(self) -> None:
        """Forget the steps that lines have printed, as they were not the training's."""
        old, self.lines = self.lines, Position()
        self.lines.advance(Reading(epoch=old.epoch, total_epochs=old.total_epochs), 0)
        self.lines.first_epoch = old.first_epoch

    def is_at_the_end(self, progress: Progress) -> bool:
        """Return whether the run has printed all the steps that it would print.

        A counter that starts at 0, or is printed every so many steps, never shows its total.
        """
        position = self.leading()
        if progress.step is None or progress.step != position.step or not progress.total:
            return False
        short = 0
        if position is not self.bars.position:
            short = position.stride - 1 + (position.from_zero and position is not self.epochs)
        if progress.step + short < progress.total:
            return False
        done = (progress.epochs_done or 0) + 1
        return not progress.per_epoch or done >= (progress.total_epochs or 0)

    def pause(self) -> None:
        for position in (self.patterns, self.bars.position, self.lines):
            position.pace.pause()
