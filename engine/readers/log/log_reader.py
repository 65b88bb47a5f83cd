"""Reads a job's log: sends each frame to the parser that it is for, and places its metrics."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from gpudeck.backends.protocol.events import QUOTE
from gpudeck.engine.model.run import Origin, Progress
from gpudeck.engine.readers.failures.log_errors import LogErrors
from gpudeck.engine.readers.log.bars import Bar, parse_bar
from gpudeck.engine.readers.log.counters import Counters
from gpudeck.engine.readers.log.dicts import is_from_trainer, read_dict
from gpudeck.engine.readers.log.facts import LogFacts
from gpudeck.engine.readers.log.frames import Frame, Frames
from gpudeck.engine.readers.log.labels import heads_results, mentions_held_out, split_after
from gpudeck.engine.readers.log.lines import Lines, Report, named_values
from gpudeck.engine.readers.log.loops import Loops
from gpudeck.engine.readers.log.origins import progress_origins
from gpudeck.engine.readers.log.patterns import read_patterns
from gpudeck.engine.readers.log.placement import Placement, is_training
from gpudeck.engine.readers.log.redraws import Redraws
from gpudeck.engine.readers.log.repeats import Repeats
from gpudeck.engine.readers.log.replay import Replay, Role, Routine
from gpudeck.engine.readers.log.tables import Tables
from gpudeck.engine.readers.log.wrapped import Wrapped
from gpudeck.engine.readers.metrics.names import is_held_out, is_training_loss
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.metrics.source_metrics import MOST_NAMES, Line, Sink, SourceMetrics
from gpudeck.engine.readers.progress.position import Position
from gpudeck.engine.readers.progress.stages import (
    EVALUATING,
    OVER,
    TRAIN,
    announced_stage,
    is_pause,
)
from gpudeck.engine.readers.tail import EVERYTHING
from gpudeck.engine.readers.text import without_escapes

_READ_IN_A_FLOOD = (b"oss", b"val")  # of a flood, the lines that hold these are still read
_LONGEST_FOR_PATTERNS = 2000
_NOTHING = Routine()
_FIGURES = ("STEP", "TOTAL", "EPOCH", "TOTAL_EPOCHS")  # as in a `Reading`
_FOLLOWING_COST = 40  # bytes parsed in the time that following a line's slots takes
_USUAL_TEMPLATES = 200
_TEMPLATE_COST = 1000  # bytes parsed in the time that a new template takes


class LogReader:
    """Follows a log, and keeps its progress, stage, metrics and errors.

    Without `history`, the sink gets only some of the rows, and a long log is read sooner.
    """

    def __init__(
        self, path: str | None, patterns: Sequence[str], sink: Sink, *, history: bool = True
    ) -> None:
        self.metrics = SourceMetrics("log", sink)
        self.errors = LogErrors()
        self.facts = LogFacts()
        self.stage: str | None = None
        self._frames = Frames(path) if path else None
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._counters = Counters()
        self._bars = self._counters.bars
        self._redraws = Redraws()
        self._tables = Tables()
        self._wrapped = Wrapped()
        self._lines = Lines()
        self._loops = Loops(self._counters)
        self._placement = Placement(self.metrics, self._counters, self._redraws)
        self._history = history
        self._repeats = None if history or patterns else Repeats()
        self._now = 0.0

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
        frames.spent, analysed, followed = 0, self._lines.analysed, self._lines.followed
        new = frames.read(limit, (*_READ_IN_A_FLOOD, b"Error") if final else _READ_IN_A_FLOOD)
        if limit >= EVERYTHING and self._history and not self._patterns:
            self._repeats = Repeats(Replay(self._placement, self._counters))
        if self._repeats:
            self._take_unless_stale(new, self._repeats)
        else:
            for frame in new:
                self._take(frame)
        frames.spent += (self._lines.followed - followed) * _FOLLOWING_COST
        if analysed > _USUAL_TEMPLATES:  # its wording keeps changing
            frames.spent += (self._lines.analysed - analysed) * _TEMPLATE_COST
        last = frames.unfinished
        if last and (final or (frames.spent and _is_whole_bar(last.data))):
            self._take(last)
        if final and self._tables.gathering:
            self._take_text(self._tables.gathered())
        if final:
            self._take_wrapped()
        # A redraw follows at once. If none did, the bar was erased because it had closed.
        if self._redraws.waiting and (final or (limit and not frames.spent)):
            self._placement.add_all(self._counters.current_step(), self._redraws.lose_track())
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
        return self._counters.progress(total or self._stated_steps(), self.facts.total("epochs"))

    def is_complete(self, progress: Progress | None) -> bool:
        """Return whether the log shows that training ran to its end, or was stopped early."""
        return self.facts.closed or bool(progress and self._counters.is_at_the_end(progress))

    def progress_origins(self, progress: Progress) -> dict[str, Origin]:
        return progress_origins(progress, self._counters, self.facts)

    def _stated_steps(self) -> int | None:
        """Return the stated number of steps, unless a number of epochs may end the run first."""
        steps, lines = self.facts.totals.get("steps"), self._counters.lines
        if steps is None or not self._loops.counts_steps:
            return None
        by_epochs = lines.step_epoch is not None and self.facts.total("epochs")
        return None if by_epochs and "total" not in steps[1].text.lower() else steps[0]

    def _take_unless_stale(self, frames: Iterable[Frame], repeats: Repeats) -> None:
        errors, tables, loops = self.errors, self._tables, self._loops
        for frame in repeats.filter(frames):
            before = errors.count, tables.changes, loops.in_charge
            in_error = errors.unfinished or errors.counting
            self._placement.copied = self._history and repeats.is_stale
            routine = self._take(frame)
            if before != (errors.count, tables.changes, loops.in_charge):
                repeats.forget()
                routine = None
            elif in_error or (routine and routine.step is not None and errors.pending):
                routine = None
            busy = errors.unfinished or self._redraws.waiting or tables.gathering
            busy = busy or loops.under_heading or self._wrapped.waiting
            repeats.learn(frame, routine, calm=not busy)
        self._placement.copied = False

    def _take(self, frame: Frame) -> Routine | None:
        """Read a frame, and say if it is one that the next of its shape makes stale."""
        if frame.after_gap:
            self._take_wrapped()
            self._placement.add_all(None, self._redraws.lose_track())
            self._counters.missed_frames = True
        raw = frame.data.decode(errors="replace").removeprefix("\ufeff")
        line = Line(without_escapes(raw), frame.offset)
        if not line.text or line.text.isspace():
            erases = raw.isspace() and self._bars.position.step is not None
            self._redraws.erased |= erases
            buffered = erases and not self._redraws.in_step and not self._bars.labelled
            return None if buffered else _NOTHING
        if line.text.startswith(QUOTE):
            return _NOTHING
        own = read_patterns(self._patterns, line.text[:_LONGEST_FOR_PATTERNS])
        if own and self._counters.patterns.advance(own, self._now):
            _note_line(self._counters.patterns, own, line)
            self._moved()
        routine = None
        if own is None or own.step is None:  # a pattern that finds the step has the line to itself
            if not (bar := parse_bar(line.text)):
                routine = self._take_text(Line(line.text.rstrip(), frame.offset))
            else:
                routine = self._take_bar(bar, line, row=raw.count("\x1b[A"))
                if rest := bar.rest.rstrip():
                    self._take_text(Line(rest, frame.offset))
                    routine = None
        if own and own.metrics:
            self._place(own.metrics, line)
        return routine

    def _take_text(self, line: Line) -> Routine | None:
        wrapped, lowered = self._wrapped, line.text.lower()
        if wrapped.waiting:
            if wrapped.keep(line, lowered):
                return None
            self._take_wrapped()
        routine = self._take_whole_line(line, lowered)
        wrapped.see(line, lowered)
        return None if wrapped.waiting else routine

    def _take_wrapped(self) -> None:
        if joined := self._wrapped.release():
            self._take_text(joined)

    def _take_whole_line(self, line: Line, lowered: str) -> Routine | None:
        if self._tables.gather(line):
            return None
        if self._tables.gathering:
            self._take_text(self._tables.gathered())
        if self.errors.see(line, lowered):
            return None
        names_a_pass = self._placement.passes.see(lowered)
        if "{" in lowered and ("':" in lowered or '":' in lowered):
            reports, watching = [report] if (report := read_dict(line)) else [], False
        elif (row := self._tables.spell_out(lowered)) == "":
            return None
        else:
            line = Line(row, line.offset) if row else line
            reports = self._lines.read(line, row or lowered, training=self._has_begun())
            watching = self._lines.watching
        if not reports:
            watching |= self._loops.other_text(lowered)
        if not reports or not reports[-1].reading.metrics:
            self._redraws.other_text()
            stage = None if reports else self.facts.see(line, lowered)
            if stage := stage or announced_stage(lowered):
                self._enter(self._working_stage() if stage == OVER else stage)
            if not reports:
                mention = mentions_held_out(lowered)
                if heading := heads_results(lowered) or (mention and self._loops.loss.had_its_say):
                    self._loops.heading(split_after(lowered, ""))
                watching |= mention and self._loops.has_loss
                matters = watching or stage or heading or names_a_pass or self.facts.noted
                return None if matters else _NOTHING
            if stage and reports[-1].reading.epoch is None:
                return None
        routines = [self._take_report(report) for report in reports]
        reading = reports[-1].reading
        is_heading = reading.step is None and not reading.metrics and mentions_held_out(lowered)
        if is_heading and self._loops.loss.had_its_say:
            self._loops.heading(split_after(lowered, ""))
        return routines[-1]

    def _take_report(self, report: Report) -> Routine | None:
        reading = self._loops.place(report)
        if self._loops.evaluating:
            self._enter(EVALUATING)
        if reading is None or not (reading.metrics or reading[1:4] != (None, None, None)):
            return None
        self._take_reading(reading, report)
        if not report.settled or not self._is_stale_soon(reading.metrics):
            return None
        if reading.step is not None:
            # Without a total, the length of each epoch must be seen.
            least_rise = reading.epoch is not None and not reading.total
            fixed = reading.total, reading.epoch if self._counters.lines.per_epoch else None
            routine = Routine(Role.LINE, reading.step, least_rise, reading.metrics, fixed)
            return routine if self._loops.leads or not self._history else None
        if report.reading.step is not None or self._counters.leading().step is None:
            return None
        if is_from_trainer(reading.metrics):
            routine = Routine(Role.THROUGH_A_BAR, metrics=reading.metrics)
            return routine if self._redraws.waiting else None
        needs_no_row = reading.epoch is None and not self._history
        return _NOTHING if needs_no_row and self._placement.has_a_step else None

    def _is_stale_soon(self, metrics: Mapping[str, float]) -> bool:
        """Return whether nothing is kept of these metrics but their latest values."""
        if self._repeats is None or any(map(self.metrics.keeps_points, metrics)):
            return False
        if self._history and len(self.metrics.latest) >= MOST_NAMES:
            return False
        return all(map(math.isfinite, metrics.values())) and not self.metrics.divergence

    def _take_bar(self, bar: Bar, line: Line, *, row: int) -> Routine | None:
        metrics = named_values(f" {bar.postfix.lower()}") if bar.postfix else {}
        if label := bar.label.lower():
            if cells := self._tables.spell_out(label):
                bar, label = bar._replace(label=cells), cells
            if "loss" in label:
                metrics |= named_values(f" {label}")
        has_loss = any(map(is_training_loss, metrics))
        stage = self._bars.see(bar, row=row, has_loss=has_loss, now=self._now)
        routine = self._bar_routine(bar, stage, metrics)
        if stage != TRAIN:
            if stage or self.stage == TRAIN:
                self._enter(stage if stage and bar.n != bar.total else self._working_stage())
            if self._bars.is_nested(row) or not self._redraws.waiting:
                return routine
        else:
            position = self._bars.position
            position.lines["STEP"] = position.lines["TOTAL"] = line
            if "ep" in label:
                position.lines["EPOCH"] = line
                if position.total_epochs and f"/{position.total_epochs}" in label:
                    position.lines["TOTAL_EPOCHS"] = line
        if any(is_training(waiting) for waiting, _ in self._redraws.waiting):
            self._bars.saw_loss(self._now, redrawn=True)
        if self._bars.moved:
            self._moved()
        self._counters.saw_bar()
        step = self._bars.position.overall
        self._placement.add_all(step, self._redraws.redrawn(None if bar.label else step))
        if metrics and step is not None and stage == TRAIN:
            if has_loss and bar.n:
                self._loops.saw_bar_loss()
            self._placement.add_postfix(step, metrics, line, bar)
            if routine and not self._is_stale_soon(routine.metrics):
                return None
        return routine

    def _bar_routine(
        self, bar: Bar, stage: str | None, metrics: Mapping[str, float]
    ) -> Routine | None:
        if self._repeats is None or not (bar.n > 2 or bar.counts_data):
            return None
        if stage != TRAIN:
            return Routine(Role.OTHER_BAR, bar.n, fixed=(bar.total,))
        own = {name: value for name, value in metrics.items() if not is_held_out(name)}
        return Routine(Role.BAR, bar.n, 0, own, (bar.total, self._bars.position.epoch))

    def _take_reading(self, reading: Reading, report: Report) -> None:
        metrics, counters, line = reading.metrics, self._counters, report.line
        if from_trainer := is_from_trainer(metrics):
            self._bars.saw_trainer(self._now)
        moved = False
        if reading.step is not None:
            moved = counters.count_step(reading, self._now)
            _note_line(counters.lines, reading, line)
            if reading.total is None and is_training(metrics):
                self._bars.saw_loss(self._now, redrawn=False)
        elif reading.epoch is not None and not from_trainer:
            moved = counters.count_epoch(reading, self._now, ended=report.ends_epoch)
            _note_line(counters.epochs, reading, line)
        if moved:
            self._moved()
        if any(map(is_held_out, metrics)):
            counters.pause()  # it may have begun unannounced, and still counts in the ETA
            self.stage = self._working_stage()
        if reading.step is not None:
            self._placement.add_all(counters.lines.overall, [(metrics, line)] if metrics else [])
        elif metrics:
            self._place(metrics, line)
        self._bars.closed |= "train_runtime" in metrics

    def _place(self, metrics: Mapping[str, float], line: Line) -> None:
        if self._placement.add_stepless(metrics, line, self._now):
            self._moved()

    def _has_begun(self) -> bool:
        return self._loops.has_loss or self._counters.leading().step is not None

    def _moved(self) -> None:
        self.facts.run_moved()
        self.stage = TRAIN
        self.errors.run_moved()

    def _working_stage(self) -> str | None:
        return None if self._counters.leading().step is None else TRAIN

    def _enter(self, stage: str | None) -> None:
        self.stage = stage
        if is_pause(stage):
            self._counters.pause()


def _note_line(position: Position, reading: Reading, line: Line) -> None:
    for figure, value in zip(_FIGURES, reading[1:5], strict=True):
        if value is not None:
            position.lines[figure] = line


def _is_whole_bar(data: bytes) -> bool:
    """Return whether the unfinished end of a log is a bar that will read the same later."""
    bar = parse_bar(without_escapes(data.decode(errors="replace")))
    if bar is None or bar.once or bar.rest.strip():
        return False
    return bar.keras or b"]" in data[-80:]
