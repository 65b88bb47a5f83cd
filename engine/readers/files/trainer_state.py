"""Reads the Trainer's `trainer_state.json`, which can be tens of megabytes, in little memory."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any, TextIO

from gpudeck.common.files import open_text
from gpudeck.engine.model.run import Best, Progress
from gpudeck.engine.readers.files.checkpoints import step_in
from gpudeck.engine.readers.metrics.names import is_held_out, usual_mode
from gpudeck.engine.readers.metrics.records import as_count, as_float, read_record
from gpudeck.engine.readers.metrics.source_metrics import Sink, SourceMetrics

_HISTORY = re.compile(r'"log_history"\s*:\s*\[')
_BETWEEN = re.compile(r"[\s,]*")
_CHUNK = 1 << 18  # also the most that one entry, or all but the history, may take


class StateReader:
    """Follows the state files of one run, each of which repeats the history of the one before."""

    def __init__(self, sink: Sink) -> None:
        self.metrics = SourceMetrics("state", sink)
        self.progress: Progress | None = None
        self.best: Best | None = None  # its checkpoint is the path as the run wrote it
        self._entries = 0
        self._last_entry = ""

    def read(self, path: str) -> None:
        """Take what a state file adds to those that were read before.

        Raise OSError, or ValueError for a file that is not whole or not a Trainer's state.
        """
        known, index, last = self._entries, 0, ""

        def take(entry: Any, text: str) -> None:
            nonlocal index, last
            index, last = index + 1, text
            if index == known and text != self._last_entry:
                raise _AnotherRun
            if index > known and isinstance(entry, dict):
                reading = read_record(entry)
                self.metrics.add(reading.step, reading.metrics)
                self._entries, self._last_entry = index, text

        try:
            state = _parse(path, take)
            if index < known:
                raise _AnotherRun
        except _AnotherRun:
            self._entries = 0
            self.read(path)
            return
        step, epoch = as_count(state.get("global_step")), as_float(state.get("epoch"))
        total = as_count(state.get("max_steps")) or None
        self.progress = Progress(
            step,
            total,
            eta=0.0 if total and step == total else None,
            epoch=epoch if epoch is not None and math.isfinite(epoch) else None,
            total_epochs=as_count(state.get("num_train_epochs")) or None,
        )
        self.best = stated_best(state, self.metrics)


class _AnotherRun(Exception):
    """The file does not continue the history that was read before."""


def stated_best(state: dict[str, Any], source: SourceMetrics) -> Best | None:
    """Return the best step as the run chose it.

    The state does not name the metric, so that is found by its value.
    """
    value, path = as_float(state.get("best_metric")), state.get("best_model_checkpoint")
    if value is None or not math.isfinite(value):
        return None
    path = path.replace("\\", "/").rstrip("/") if isinstance(path, str) else None
    step = as_count(state.get("best_global_step"))
    if step is None and path:
        step = step_in(path.rpartition("/")[2])
    matches = [
        (at != step, usual_mode(name) is None, abs(seen - value), name, at)
        for name, points in source.candidates.items()
        for at, seen in points.items()
        if is_held_out(name) and math.isclose(seen, value, rel_tol=1e-6, abs_tol=1e-8)
    ]
    if not matches:
        return Best(None, value, step, path)
    *_, name, at = min(matches)
    values = [seen for seen in source.candidates[name].values() if math.isfinite(seen)]
    exact, mode = source.candidates[name][at], usual_mode(name)
    if min(values) < max(values) and exact in (min(values), max(values)):
        mode = "min" if exact == min(values) else "max"
    return Best(name, value, at if step is None else step, path, mode)


def _parse(path: str, take: Callable[[Any, str], None]) -> dict[str, Any]:
    """Return all of the state but its history, whose entries go to `take` with their text."""
    with open_text(path) as file:
        text = file.read(_CHUNK)
        start = _HISTORY.search(text)
        if start is None:
            raise ValueError("it has no log_history")
        try:
            rest = _entries(file, text[start.end() :], take)
            state = json.loads(text[: start.end()] + rest + file.read(_CHUNK))
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except json.JSONDecodeError:
            raise ValueError("it is cut short or is not valid JSON") from None
    if not isinstance(state, dict):
        raise ValueError("it is not a JSON object")
    return state


def _entries(file: TextIO, text: str, take: Callable[[Any, str], None]) -> str:
    """Hand each entry of the history to `take`, and return the text from its `]` on."""
    decoder, at = json.JSONDecoder(), 0
    while True:
        if len(text) - at < _CHUNK // 2:
            text, at = text[at:] + file.read(_CHUNK), 0
        start = between.end() if (between := _BETWEEN.match(text, at)) else at
        if text.startswith("]", start):
            return text[start:]
        entry, at = decoder.raw_decode(text, start)
        take(entry, text[start:at])
