"""Reads what a job reports itself, in the file that `GPUDECK_EVENTS` names."""

from __future__ import annotations

import math
import os
from typing import Any

from gpudeck.engine.model.run import CAUSE_WORDS
from gpudeck.engine.readers.metrics.best import Select, parse_select
from gpudeck.engine.readers.metrics.records import (
    Reading,
    as_count,
    as_float,
    json_record,
    numbers_in,
)
from gpudeck.engine.readers.metrics.source_metrics import Sink, SourceMetrics
from gpudeck.engine.readers.progress.position import Position
from gpudeck.engine.readers.progress.stages import TRAIN, is_pause
from gpudeck.engine.readers.tail import LineTail
from gpudeck.engine.readers.text import printable

_MOST_CHECKPOINTS = 1000
_MOST_LINKS = 20


class EventReader:
    """Follows a job's events, and keeps the newest of each thing that they report."""

    def __init__(self, path: str | None, cwd: str, sink: Sink) -> None:
        self.metrics = SourceMetrics("events", sink)
        self.position = Position()
        self.stage: str | None = None
        self.select: Select | None = None
        self.follow_select = True  # false once the user has chosen
        self.checkpoints: dict[str, int | None] = {}  # path to step, oldest first
        self.links: dict[str, str] = {}
        self.error: tuple[str, str] | None = None  # cause and message
        self.result: dict[str, Any] | None = None
        self._tail = LineTail(path) if path else None
        self._cwd = cwd
        self._working_stage: str | None = None  # the one in which the steps advance

    @property
    def incomplete(self) -> bool:
        return self._tail is not None and self._tail.incomplete

    def read(self, now: float, limit: int, *, final: bool = False) -> int:
        """Parse about `limit` bytes, and return how many it took."""
        if self._tail is None:
            return 0
        self._tail.refresh()
        taken = 0
        for line in self._tail.newest_lines(limit, final=final):
            self._take(json_record(line), now)
            taken += len(line) + 1
        return taken

    def _take(self, event: dict[str, Any], now: float) -> None:
        if isinstance(text := event.get("select"), str) and (select := parse_select(text)):
            self.select = select
            if self.follow_select:
                self.metrics.watch(select.metric)
        step, clock = as_count(event.get("step")), as_float(event.get("time"))
        if clock is not None and not math.isfinite(clock):
            clock = None
        total = as_count(event.get("total"))
        self.position.total = total or self.position.total
        moved = self.position.advance(Reading(step=step, clock=clock), now)
        if isinstance(stage := event.get("stage"), str) and stage:
            self.stage = printable(stage, 80)
            if is_pause(self.stage):
                self.position.pace.pause()
        elif moved and is_pause(self.stage) and self._working_stage:
            self.stage = self._working_stage
        if moved and not (self._working_stage and is_pause(self.stage)):
            self._working_stage = self.stage or TRAIN
        if isinstance(metrics := event.get("metrics"), dict):
            self.metrics.add(self.position.step, numbers_in(metrics))
        if isinstance(path := event.get("checkpoint"), str) and path.isprintable() and path:
            path = os.path.normpath(os.path.join(self._cwd, path))
            self.checkpoints.pop(path, None)
            self.checkpoints[path] = self.position.step
            if len(self.checkpoints) > _MOST_CHECKPOINTS:
                del self.checkpoints[next(iter(self.checkpoints))]
        if isinstance(links := event.get("links"), dict):
            for label, url in links.items():
                if isinstance(url, str) and len(self.links) < _MOST_LINKS:
                    self.links[printable(label, 80)] = printable(url, 500)
        if isinstance(error := event.get("error"), dict):
            cause = str(error.get("cause"))
            message = printable(str(error.get("message") or cause), 1000)
            self.error = cause if cause in CAUSE_WORDS else "exception", message
        if isinstance(result := event.get("result"), dict):
            self.result = result
