"""Reads a run's output folder: its metric files and its state."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress

from gpudeck.engine.model.run import Best, Progress
from gpudeck.engine.readers.files.checkpoints import step_in
from gpudeck.engine.readers.files.folder_scan import FolderScan, FoundFile
from gpudeck.engine.readers.files.metric_files import (
    OPENERS,
    SAMPLE,
    CsvTable,
    JsonLines,
    MetricFile,
    holds_metrics,
    of_the_last_run,
)
from gpudeck.engine.readers.files.trainer_state import StateReader, stated_best
from gpudeck.engine.readers.metrics.names import is_held_out
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.metrics.source_metrics import Sink, SourceMetrics
from gpudeck.engine.readers.progress.position import Position
from gpudeck.engine.readers.tail import EVERYTHING

_SECONDS_PER_ENTRY = 0.002  # between scans, so that a crowded folder is listed less often


class FolderReader:
    """Follows every metric file and state file in a run's folder.

    `scanner` lists the folder. Files older than `since` are an earlier run's.
    """

    def __init__(self, scanner: Callable[[], FolderScan] | None, since: float, sink: Sink):
        self.state = StateReader(sink)
        self.state_problem: str | None = None
        self.metrics_by_kind = {kind: SourceMetrics(kind, sink) for kind in (*OPENERS, "epochs")}
        self.scan = FolderScan([], [])
        self._scanner, self._since = scanner, since
        self._positions = {kind: Position() for kind in self.metrics_by_kind}
        self._passed_over: dict[str, float] = {}  # tables of other things, with the time judged
        self._files: dict[str, tuple[str, MetricFile]] = {}
        self._earlier_files: dict[str, MetricFile] = {}
        self._state_read: FoundFile | None = None
        self._next_scan = float("-inf")

    @property
    def incomplete(self) -> bool:
        return any(file.tail.incomplete for _, file in self._files.values())

    def read(self, now: float, limit: int, *, final: bool = False) -> int:
        """Parse about `limit` bytes, and return how many it took."""
        if self._scanner is None:
            return 0
        if final or now >= self._next_scan:
            scan = self._scanner()
            self._next_scan = now + max(0.5, scan.entries * _SECONDS_PER_ENTRY)
            if not scan.same_as(self.scan):
                self.scan = scan
                self._take_scan(scan)
        spent = 0
        for kind, file in self._files.values():
            before = file.tail.offset
            left = limit if limit == EVERYTHING else max(0, limit - spent)
            readings = file.readings(left, final=final)
            if isinstance(file, CsvTable | JsonLines):
                readings = of_the_last_run(readings)
            for reading in readings:
                self._take(kind, reading, now)
            spent = min(limit, spent + max(0, file.tail.offset - before))
        return spent

    def _take(self, kind: str, reading: Reading, now: float) -> None:
        if reading.step is None and reading.epoch is not None:
            kind, reading = "epochs", reading._replace(step=int(reading.epoch))
        position = self._positions[kind]
        # An evaluation may be logged by its epoch, which would take the count back.
        trains = not all(map(is_held_out, reading.metrics.keys() - {"epoch"}))
        if trains or (reading.step or 0) >= (position.step or 0):
            position.advance(reading, now)
        if any(map(is_held_out, reading.metrics)):
            position.pace.pause()
        self.metrics_by_kind[kind].add(reading.step, reading.metrics)

    def problem_with(self, path: str) -> str | None:
        """Return why the numbers that were read from this file cannot be trusted, if so."""
        _, file = self._files.get(path, ("", None))
        column = file.rows.other_run if isinstance(file, CsvTable | JsonLines) else None
        if column and column != "fold":
            return f"it holds several runs, as `{column}` varies. Save each in a file of its own."
        return file.problem if isinstance(file, CsvTable) else None

    def _take_scan(self, scan: FolderScan) -> None:
        states = [found for found in scan.files if found.kind == "state"]
        for found in scan.files:
            if found.kind != "state" and found.path not in self._files:
                self._open(found)
        for found in scan.tables:
            if found.path not in self._files and self._is_history(found):
                self._open(found)
        fresh = [found for found in states if found.modified >= self._since]
        for found in sorted(fresh, key=self._recency, reverse=True)[:3]:
            if found == self._state_read:
                break
            try:
                self.state.read(found.path)
            except (OSError, ValueError) as error:  # usually, it is still being written
                self.state_problem = getattr(error, "strerror", None) or str(error)
            else:
                self._state_read = found
                break

    def _is_history(self, table: FoundFile) -> bool:
        """Say whether a table holds this run's metrics, looking again while it is still short."""
        if table.modified < self._since or table.modified <= self._passed_over.get(table.path, -1):
            return False
        if holds_metrics(table.path, table.kind):
            return True
        with suppress(OSError):
            is_long = os.path.getsize(table.path) > SAMPLE
            self._passed_over[table.path] = float("inf") if is_long else table.modified
        return False

    def _open(self, found: FoundFile) -> None:
        if found.modified >= self._since:
            file = self._earlier_files.pop(found.path, None) or OPENERS[found.kind](found.path)
            self._files[found.path] = found.kind, file
        elif found.kind == "jsonl" and found.path not in self._earlier_files:
            # This run may append to it, and only what it appends is its own.
            file = self._earlier_files[found.path] = JsonLines(found.path)
            file.tail.refresh()
            file.tail.skip(file.tail.backlog)

    def _recency(self, state: FoundFile) -> tuple[float, float]:
        """Return a key that sorts state files from the oldest to the newest.

        Steps come first, as times do not survive a copy. The closing state has no step.
        """
        step = step_in(os.path.basename(os.path.dirname(state.path)))
        if step is not None:
            return step, state.modified
        newest = max(found.modified for found in self.scan.files if found.kind == "state")
        return float("inf") if state.modified >= newest - 5 else -1, state.modified

    def interrupt(self) -> None:
        """Leave the time until the next step out of the ETA."""
        for position in self._positions.values():
            position.pace.interrupt()

    def progress(self) -> Progress | None:
        """Return the progress of the furthest file, with a total from any that knows it."""
        found = {kind: position.progress() for kind, position in self._positions.items()}
        last_resort = found.pop("wandb")  # it may count calls of `wandb.log`, which run ahead
        known = [p for p in (self.state.progress, *found.values()) if p and p.step is not None]
        if not known:
            return last_resort
        totalled = next((each for each in known if each.total), None)
        furthest = max(known, key=lambda each: (each.step, bool(each.total), each.eta is not None))
        if totalled and totalled.total and not furthest.total:
            fits = (furthest.step or 0) <= totalled.total
            return furthest._replace(total=totalled.total) if fits else totalled
        return furthest

    def stated_best(self) -> Best | None:
        """Return the best step as the run itself chose it."""
        for _, file in self._files.values():
            if isinstance(file, JsonLines) and file.closing:
                return stated_best(file.closing, self.metrics_by_kind["jsonl"])
        return self.state.best
