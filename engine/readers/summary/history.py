"""Writes and reads metric histories: JSON lines of `{"step": …, name: value…, "_source": …}`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from gpudeck.common import strict_json
from gpudeck.engine.readers.metrics.records import as_count, json_record
from gpudeck.engine.readers.metrics.series import SOURCES, Points, add_point, combine
from gpudeck.engine.readers.tail import EVERYTHING, LineTail

Row = dict[str, float]
_SOURCE = "_source"


class HistoryWriter:
    """Appends rows in batches. A full disk loses history, and never fails the job."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lines: list[str] = []

    def add(self, source: str, step: int, metrics: Mapping[str, float]) -> None:
        values = step, *metrics.values()
        if math.isfinite(sum(values)):
            line = _line_format(source, *metrics) % values
        else:
            line = strict_json.dumps({"step": step, **metrics, _SOURCE: source}) + "\n"
        self._lines.append(line)
        if len(self._lines) >= 500:
            self.flush()

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            with suppress(OSError), open(self._path, "a", encoding="utf-8") as file:
                file.writelines(lines)

    def forget(self, source: str) -> None:
        """Remove the rows of a source that is about to be read again."""
        self.flush()
        ending, kept = f'"{_SOURCE}": "{source}"}}\n', f"{self._path}.new"
        with suppress(OSError):
            with open(self._path) as old, open(kept, "w") as new:
                new.writelines(line for line in old if not line.endswith(ending))
            os.replace(kept, self._path)


@lru_cache(maxsize=64)
def _line_format(source: str, *names: str) -> str:
    """Return the JSON of a row, with a `%r` for each number. An encoder takes twice as long."""
    keys = (strict_json.dumps(name).replace("%", "%%") for name in ("step", *names))
    return f'{{{"".join(f"{key}: %r, " for key in keys)}"{_SOURCE}": "{source}"}}\n'


class AttemptHistory:
    """Holds every point of one attempt in memory."""

    def __init__(self) -> None:
        self._sources: dict[str, dict[str, Points]] = {source: {} for source in SOURCES}

    def add(self, source: str, step: int, metrics: Mapping[str, float]) -> None:
        series = self._sources[source]
        for name, value in metrics.items():
            add_point(series.setdefault(name, {}), step, value)

    def series(self) -> dict[str, Points]:
        """Return each metric's points, with its sources combined."""
        sources = self._sources.values()
        names = dict.fromkeys(name for series in sources for name in series)
        return {name: combine(each[name] for each in sources if name in each) for name in names}


def rows_of(attempts: Iterable[AttemptHistory]) -> list[Row]:
    """Return one row per step from a job's attempts, given oldest first."""
    rows: dict[int, Row] = {}
    for name, points in _joined(attempts).items():
        for step, value in points.items():
            rows.setdefault(step, {"step": step})[name] = value
    return [rows[step] for step in sorted(rows)]


def read_series(paths: Iterable[str], wanted: Callable[[str], bool]) -> dict[str, Points]:
    """Read the loss and the wanted metrics from a job's history files, given oldest first."""
    return _joined(_read(path, wanted) for path in paths)


def read_points(paths: Sequence[str], name: str) -> Points:
    """Read one metric from a job's history files, given oldest first."""
    if len(paths) != 1:  # the loss tells where each attempt took over
        return read_series(paths, name.__eq__).get(name, {})
    attempt, key = AttemptHistory(), strict_json.dumps(name).encode()
    with suppress(OSError), open(paths[0], "rb") as file:
        while chunk := file.read(1 << 20) + file.readline():
            end = 0
            while (at := chunk.find(key, end)) >= 0:  # most lines have the loss alone
                end = chunk.find(b"\n", at) + 1 or len(chunk)
                _add_line(attempt, chunk[chunk.rfind(b"\n", 0, at) + 1 : end], name.__eq__)
    return attempt.series().get(name, {})


def standing_points(paths: Sequence[str], name: str) -> tuple[Points, bool]:
    """Return a metric's points in a job's history, and whether its last attempt resumed."""
    whole = read_series(paths[:-1], name.__eq__)
    resumed = _continue(whole, _read(paths[-1], name.__eq__).series())
    return whole.get(name, {}), resumed


def _read(path: str, wanted: Callable[[str], bool]) -> AttemptHistory:
    attempt = AttemptHistory()
    with suppress(OSError), open(path, "rb") as file:
        for line in file:
            _add_line(attempt, line, lambda name: name == "loss" or wanted(name))
    return attempt


def _joined(attempts: Iterable[AttemptHistory]) -> dict[str, Points]:
    """Return each metric's points over a job's attempts, given oldest first.

    Each attempt replaces what earlier ones logged from the step where it took over.
    """
    whole: dict[str, Points] = {}
    for attempt in attempts:
        _continue(whole, attempt.series())
    return whole


def _continue(whole: dict[str, Points], series: dict[str, Points]) -> bool:
    """Add an attempt's points to a history, and say whether any earlier point is left."""
    if losses := series.get("loss"):
        if _starts_over(whole.get("loss", {}), losses):
            whole.clear()
        first = next(iter(losses))
        for points in whole.values():
            while points and next(reversed(points)) > first:
                points.popitem()
    resumed = any(
        next(iter(points)) < next(iter(series.get(name) or [math.inf]))
        for name, points in whole.items()
        if points
    )
    for name, points in series.items():
        if kept := whole.get(name):
            for step, value in points.items():
                add_point(kept, step, value)
        else:
            whole[name] = points
    return resumed


def _starts_over(earlier: Points, losses: Points) -> bool:
    """Say whether an attempt began where the run did, or with the first of its own intervals."""
    before, steps = list(islice(earlier, 2)), list(islice(losses, 2))
    if not before or steps[0] <= before[0]:
        return bool(before)
    return len(steps) == 2 and steps[1] == 2 * steps[0] and before != [0, steps[0]] != [0, 1]


class HistoryTail:
    """Follows a job's history files, parsing only what is new. `rows` has one row per step."""

    def __init__(self, paths: Sequence[str] = ()) -> None:
        self.rows: list[Row] = []
        self._paths = list(paths)
        self._files: dict[str, tuple[LineTail, AttemptHistory]] = {}

    def poll(self, paths: Sequence[str] | None = None) -> bool:
        """Read what is new, and return True if `rows` is a new list.

        Pass `paths` again, oldest attempt first, once the job has another attempt.
        """
        if paths is not None:
            self._paths = list(paths)
        known, self._files = self._files, {}
        changed = False
        for path in self._paths:
            tail, attempt = known.get(path) or (LineTail(path), AttemptHistory())
            if tail.refresh():
                attempt, changed = AttemptHistory(), True
            for line in tail.lines(EVERYTHING):
                changed |= _add_line(attempt, line)
            self._files[path] = tail, attempt
        if changed := changed or not known.keys() <= self._files.keys():
            self.rows = rows_of(attempt for _, attempt in self._files.values())
        return changed


def _add_line(
    attempt: AttemptHistory, line: bytes, wanted: Callable[[str], bool] = lambda name: True
) -> bool:
    record = json_record(line)
    step, source = as_count(record.pop("step", None)), record.pop(_SOURCE, SOURCES[0])
    if step is None or source not in SOURCES:
        return False
    values = (
        (name, strict_json.read_number(value)) for name, value in record.items() if wanted(name)
    )
    attempt.add(source, step, {name: value for name, value in values if value is not None})
    return True
