"""Follows the files to which runs append their metrics, and tells them from other tables."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from gpudeck.common.tables import DecimalMarks, Header, find_header, split_line
from gpudeck.engine.readers.files.table_rows import TableRows, has_counter, is_training
from gpudeck.engine.readers.files.tensorboard import EventFile
from gpudeck.engine.readers.files.wandb_file import WandbFile
from gpudeck.engine.readers.metrics.names import is_score, words
from gpudeck.engine.readers.metrics.records import Reading, json_record
from gpudeck.engine.readers.tail import LineTail, Tail

SAMPLE = 1 << 15  # the bytes by which a table is judged
_HELD_BACK = 20_000  # rows


class MetricFile(Protocol):
    """Follows one file of metrics. `readings` yields what is new in about `limit` bytes."""

    @property
    def tail(self) -> Tail: ...

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]: ...


class JsonLines:
    """Follows a file with a JSON object on each line, such as ms-swift's `logging.jsonl`."""

    def __init__(self, path: str) -> None:
        self.tail = LineTail(path)
        self.rows = TableRows(path)
        self.closing: dict[str, Any] | None = None  # ms-swift's last line, which names its best

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]:
        if self.tail.refresh():
            self.rows = TableRows(self.tail.path)
        return self._readings(self.tail.newest_lines(limit, final=final))

    def first_readings(self, limit: int) -> Iterator[Reading]:
        self.tail.refresh()
        return self._readings(self.tail.lines(limit, final=True))

    def _readings(self, lines: Iterable[bytes]) -> Iterator[Reading]:
        for line in lines:
            record = json_record(line)
            if record.pop("log_history", None) is not None or "best_model_checkpoint" in record:
                self.closing = record
            elif reading := self.rows.read(record):
                self.closing = None
                yield reading


class CsvTable:
    """Follows a table. Lightning writes its `metrics.csv` anew whenever that gains a column."""

    def __init__(self, path: str) -> None:
        self.tail = LineTail(path)
        self.rows = TableRows(path)
        self._header: Header | None = None
        self._marks: DecimalMarks | None = None
        self._line = 0

    @property
    def problem(self) -> str | None:
        """Why some of the numbers cannot be trusted. Those in doubt are left out."""
        return self._marks.problem if self._marks else None

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]:
        if self.tail.refresh():
            self._start_over()
            self._marks = None
        yield from self._new_rows(limit, final)
        if self._marks and self._marks.settle():  # go back for the numbers that were left out
            self._start_over()
            self.tail = LineTail(self.tail.path)
            self.tail.refresh()
            yield from self._new_rows(limit, final)

    def first_readings(self, limit: int) -> Iterator[Reading]:
        self.tail.refresh()
        return self._new_rows(limit, True)

    def _start_over(self) -> None:
        self.rows, self._header, self._line = TableRows(self.tail.path), None, 0

    def _new_rows(self, limit: int, final: bool) -> Iterator[Reading]:
        for data in self.tail.lines(limit, final=final):
            self._line += 1
            line = data.decode("utf-8-sig", "replace")
            if self._header and self._marks:
                if reading := self.rows.read(self._record(line, self._header, self._marks)):
                    yield reading
            elif header := find_header([line], _is_header):
                self._header = header._replace(names=_column_names(header.names))
                self._marks = self._marks or DecimalMarks(header.separator)

    def _record(self, line: str, header: Header, marks: DecimalMarks) -> dict[str, str | None]:
        cells = [cell.strip() for cell in split_line(line, header.separator)]
        if len(cells) != len(header.names) or _column_names(cells) == header.names:
            return {}
        return {
            name: marks.with_point(cell, self._line, whole=name in ("step", "iter", "iteration"))
            for name, cell in zip(header.names, cells, strict=True)
            if cell
        }


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and has_counter(cells)


def _column_names(cells: list[str]) -> list[str]:
    """Return a header's names, all in lower case unless its counter already is."""
    names = [cell.strip() for cell in cells]
    as_written = has_counter(name for name in names if name.islower())
    return names if as_written else [name.lower() for name in names]


def of_the_last_run(readings: Iterable[Reading]) -> Iterator[Reading]:
    """Leave out the rows of an earlier run, in a file to which each run appends."""
    held: list[Reading] = []
    first = last = None
    for reading in readings:
        place = reading.epoch if reading.step is None else reading.step
        if place is not None and is_training(reading):
            if first is not None and last is not None and place <= first < last:
                held.clear()
            first, last = place if first is None else first, place
        held.append(reading)
        if len(held) >= _HELD_BACK:
            yield from held
            held.clear()
    yield from held


OPENERS: dict[str, Callable[[str], MetricFile]] = {
    "jsonl": JsonLines,
    "tensorboard": EventFile,
    "csv": CsvTable,
    "wandb": WandbFile,
}
_NAMES = {
    "logging.jsonl": "jsonl",
    "trainer_log.jsonl": "jsonl",
    "metrics.jsonl": "jsonl",
    "metrics.csv": "csv",
}
_ENDINGS = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json", ".txt", ".log"), "jsonl"),
    ".wandb": "wandb",
}
_TELLING_WORDS = frozenset("metric metrics history log logs results progress stats".split())  # noqa: SIM905


def kind_of(name: str) -> str | None:
    """Return the key in `OPENERS` for a file whose name shows that it holds a run's metrics."""
    return "tensorboard" if ".tfevents." in name else _NAMES.get(name)


def possible_kind_of(name: str) -> str | None:
    """Return the key in `OPENERS` for a file that may hold metrics, or anything else."""
    return _ENDINGS.get(os.path.splitext(name)[1].lower())


def holds_metrics(path: str, kind: str, *, expected: bool = False) -> bool:
    """Say whether a file starts as a history of metrics does, and unlike data or predictions.

    Its count must rise, and no metric may have many values at one step. It needs two steps of a
    well-known score, unless its name tells what it is or it is `expected` to be a history.
    """
    if kind == "wandb":
        return True
    file = JsonLines(path) if kind == "jsonl" else CsvTable(path)
    expected = expected or not _TELLING_WORDS.isdisjoint(words(os.path.basename(path)))
    values = Counter(
        (name, reading.epoch if reading.step is None else reading.step)
        for reading in file.first_readings(SAMPLE)
        for name in reading.metrics
        if name != "epoch" and (expected or is_score(name))
    )
    if not values or values.total() > 3 * len(values):
        return False
    return expected or len({step for _, step in values}) > 1
