"""Reads a job's log: sends each frame to the parser that it is for, and places its metrics."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from gpudeck.backends.protocol.events import QUOTE
from gpudeck.engine.model.run import Progress
from gpudeck.engine.readers.failures.log_errors import LogErrors
from gpudeck.engine.readers.log.bars import Bar, parse_bar
from gpudeck.engine.readers.log.counters import Counters
from gpudeck.engine.readers.log.facts import LogFacts
from gpudeck.engine.readers.log.frames import Frame, Frames
from gpudeck.engine.readers.log.metric_lines import counts_a_side_loop, read_dict, read_words
from gpudeck.engine.readers.log.named_numbers import read_pairs
from gpudeck.engine.readers.log.patterns import read_patterns
from gpudeck.engine.readers.log.redraws import Redraws, Report
from gpudeck.engine.readers.metrics.names import is_held_out, is_training_loss
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.metrics.source_metrics import Line, Sink, SourceMetrics
from gpudeck.engine.readers.progress.stages import (
    EVALUATING,
    OVER,
    TRAIN,
    announced_stage,
    is_pause,
)
from gpudeck.engine.readers.text import without_escapes

_READ_IN_A_FLOOD = (b"oss", b"val")  # of a flood, the lines that hold these are still read
_LONGEST_FOR_PATTERNS = 2000
_FULL_BAR_ROWS = 2000  # past each multiple of this, a bar's metrics are kept one step less often


class LogReader:
    """Follows a log, and keeps its progress, stage, metrics and errors."""

    def __init__(self, path: str | None, patterns: Sequence[str], sink: Sink) -> None:
        self.metrics = SourceMetrics("log", sink)
        self.errors = LogErrors()
        self.facts = LogFacts()
        self.stage: str | None = None
        self._frames = Frames(path) if path else None
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._counters = Counters()
        self._bars = self._counters.bars
        self._redraws = Redraws()
        self._now = 0.0
        self._by_step = False  # some row had a step, so epochs cannot be the axis
        self._bar_rows = self._last_bar_row = 0

    @property
    def incomplete(self) -> bool:
        return self._frames is not None and self._frames.incomplete

    @property
    def has_risen(self) -> bool:
        """Whether the counter that stands for the run's progress was seen to rise."""
        return self._counters.leading().rose

    def read(self, now: float, limit: int, *, final: bool = False) -> int:
        """Parse about `limit` bytes, and return how many it took."""
        frames, self._now = self._frames, now
        if frames is None:
            return 0
        frames.spent = 0
        for frame in frames.read(
            limit, (*_READ_IN_A_FLOOD, b"Error") if final else _READ_IN_A_FLOOD
        ):
            self._take(frame)
        last = frames.unfinished
        if last and (final or (frames.spent and _is_whole_bar(last.data))):
            self._take(last)
        # A redraw follows at once. If none did, the bar was erased because it had closed.
        if self._redraws.waiting and (final or (limit and not frames.spent)):
            self._record_all(self._counters.current_step(), self._redraws.lose_track())
            return frames.spent + 1
        return frames.spent

    def interrupt(self) -> None:
        """Leave the time until the next step out of the ETA."""
        counters = self._counters
        for position in (
            counters.patterns,
            counters.bars.position,
            counters.lines,
            counters.epochs,
        ):
            position.pace.interrupt()

    def progress(self, total: int | None) -> Progress | None:
        """Return the run's progress. `total` is its steps, if another source knows them."""
        return self._counters.progress(total or self.facts.total_steps, self.facts.total_epochs)

    def _take(self, frame: Frame) -> None:
        if frame.after_gap:
            self._record_all(None, self._redraws.lose_track())
            self._counters.missed_frames = True
        raw = frame.data.decode(errors="replace").removeprefix("\ufeff")
        line = Line(without_escapes(raw), frame.offset)
        if not line.text or line.text.isspace():
            self._redraws.erased |= raw.isspace() and self._bars.position.step is not None
            return
        if line.text.startswith(QUOTE):
            return
        own = read_patterns(self._patterns, line.text[:_LONGEST_FOR_PATTERNS])
        if own and self._counters.patterns.advance(own, self._now):
            self._moved()
        if own is None or own.step is None:  # a pattern that finds the step has the line to itself
            if bar := parse_bar(line.text):
                self._take_bar(bar, line, row=raw.count("\x1b[A"))
            if text := (bar.rest if bar else line.text).rstrip():
                self._take_text(Line(text, frame.offset))
        if own and own.metrics:
            self._place(own.metrics, line)

    def _take_text(self, line: Line) -> None:
        lowered = line.text.lower()
        if self.errors.see(line, lowered):
            return
        if "{" in lowered and (reading := read_dict(line.text)):
            self._take_reading(reading, line)
            return
        reading = read_words(lowered)
        if reading and reading.total not in (None, self._counters.lines.total):
            if counts_a_side_loop(lowered):
                self._enter(EVALUATING)
                if reading.step != reading.total or "epoch(val)" not in lowered:
                    return
                reading = Reading(reading.metrics)  # mmengine's last line holds the results
            elif not reading.metrics and self._by_step:
                reading = None
        if reading is None or not reading.metrics:
            self._redraws.other_text()
            if stage := self.facts.see(line.text, lowered) or announced_stage(lowered):
                self._enter(self._working_stage() if stage == OVER else stage)
                return
        if reading:
            self._take_reading(reading, line)

    def _take_bar(self, bar: Bar, line: Line, *, row: int) -> None:
        metrics = read_pairs(f" {bar.postfix.lower()}") if bar.postfix else {}
        if "loss" in (label := bar.label.lower()):
            metrics |= read_pairs(f" {label}")
        has_loss = any(map(is_training_loss, metrics))
        stage = self._bars.see(bar, row=row, has_loss=has_loss, now=self._now)
        if stage != TRAIN:
            if stage or self.stage == TRAIN:
                self._enter(stage if stage and bar.n != bar.total else self._working_stage())
            if self._bars.is_nested(row) or not self._redraws.waiting:
                return
        if any(_is_training(waiting) for waiting, _ in self._redraws.waiting):
            self._bars.saw_loss(self._now, redrawn=True)
        if self._bars.moved:
            self._moved()
        self._counters.saw_bar()
        step = self._bars.position.overall
        self._record_all(step, self._redraws.redrawn(None if bar.label else step))
        if metrics and step is not None and stage == TRAIN:
            self._record_postfix(step, metrics, line, bar)

    def _record_postfix(self, step: int, shown: dict[str, float], line: Line, bar: Bar) -> None:
        # A bar goes on showing an evaluation's results for the whole of the next epoch.
        latest = self.metrics.latest
        fresh = {n for n in shown if is_held_out(n) and latest.get(n, (0, None))[1] != shown[n]}
        metrics = {n: v for n, v in shown.items() if n in fresh or (bar.n and not is_held_out(n))}
        stride = 1 + self._bar_rows // _FULL_BAR_ROWS
        due = bool(fresh) or bar.n == bar.total or not 0 < step - self._last_bar_row < stride
        if due:
            if step != self._last_bar_row:
                self._bar_rows += 1
            self._last_bar_row, self._by_step = step, True
        self.metrics.add(step, metrics, line, keep=due)

    def _take_reading(self, reading: Reading, line: Line) -> None:
        metrics, counters = reading.metrics, self._counters
        if _is_from_trainer(metrics):
            self._bars.saw_trainer(self._now)
        moved = False
        if reading.step is not None:
            moved = counters.count_step(reading, self._now)
            if reading.total is None and _is_training(metrics):
                self._bars.saw_loss(self._now, redrawn=False)
        elif reading.epoch is not None and not _is_from_trainer(metrics):
            moved = counters.count_epoch(reading, self._now)
        if moved:
            self._moved()
        if any(map(is_held_out, metrics)):
            counters.pause()  # it may have begun unannounced, and still counts in the ETA
            self.stage = self._working_stage()
        if reading.step is not None:
            self._record_all(counters.lines.overall, [(metrics, line)] if metrics else [])
        elif metrics:
            self._place(metrics, line)
        self._bars.closed |= "train_runtime" in metrics

    def _place(self, metrics: Mapping[str, float], line: Line) -> None:
        """Record metrics whose line has no step."""
        counters = self._counters
        if not self._by_step and counters.epochs.epoch is not None and not self._bars.by_trainer:
            self.metrics.add(int(counters.epochs.epoch), metrics, line)
            return
        if counters.patterns.step is None and self._redraws.hold((metrics, line)):
            return
        step = self._redraws.claim() if _is_from_trainer(metrics) else None
        if _is_training(metrics):
            self._bars.saw_loss(self._now, redrawn=step is not None)
        # After training, the model that is evaluated may be an earlier step's.
        if step is None and not (self._bars.closed and metrics.keys() & self.metrics.candidates):
            step = counters.current_step()
        self._record_all(step, [(metrics, line)])

    def _record_all(self, step: int | None, reports: list[Report]) -> None:
        for metrics, line in reports:
            self._by_step |= step is not None
            self.metrics.add(step, metrics, line)

    def _moved(self) -> None:
        self.stage = TRAIN
        self.errors.run_moved()

    def _working_stage(self) -> str | None:
        return None if self._counters.leading().step is None else TRAIN

    def _enter(self, stage: str | None) -> None:
        self.stage = stage
        if is_pause(stage):
            self._counters.pause()


def _is_from_trainer(metrics: Mapping[str, float]) -> bool:
    """Return whether a dict is the Trainer's, whose epochs are no counter, or a script's own."""
    if "epoch" in metrics and ("learning_rate" in metrics or metrics["epoch"] % 1):
        return True
    return any(name.endswith("_runtime") for name in metrics)


def _is_training(metrics: Mapping[str, float]) -> bool:
    if "train_runtime" in metrics or any(map(is_held_out, metrics)):
        return False
    return any(map(is_training_loss, metrics))


def _is_whole_bar(data: bytes) -> bool:
    """Return whether the unfinished end of a log is a bar that will read the same later."""
    bar = parse_bar(without_escapes(data.decode(errors="replace")))
    if bar is None or bar.once or bar.rest.strip():
        return False
    return bar.keras or b"]" in data[-80:]
