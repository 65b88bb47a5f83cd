"""Follows the files to which frameworks append their metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from gpudeck.common.tables import DecimalMarks, Header, find_header, split_line
from gpudeck.engine.readers.files.tensorboard import EventFile
from gpudeck.engine.readers.metrics.records import Reading, json_record, read_record
from gpudeck.engine.readers.tail import LineTail, Tail


class MetricFile(Protocol):
    """Follows one file of metrics. `readings` yields what is new in about `limit` bytes."""

    @property
    def tail(self) -> Tail: ...

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]: ...


class JsonLines:
    """Follows ms-swift's `logging.jsonl`, LLaMA-Factory's `trainer_log.jsonl` and the like."""

    def __init__(self, path: str) -> None:
        self.tail = LineTail(path)
        self.closing: dict[str, Any] | None = None  # ms-swift's last line, which names its best

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]:
        self.tail.refresh()
        for line in self.tail.newest_lines(limit, final=final):
            record = json_record(line)
            if record.pop("log_history", None) is not None or "best_model_checkpoint" in record:
                self.closing = record
            elif (reading := read_record(record)).step is not None:
                self.closing = None
                yield reading


class CsvTable:
    """Follows Lightning's `metrics.csv`, which is written anew whenever it gains a column."""

    def __init__(self, path: str) -> None:
        self.tail = LineTail(path)
        self._header: Header | None = None
        self._marks: DecimalMarks | None = None
        self._line = 0

    @property
    def problem(self) -> str | None:
        """Why some of the numbers cannot be trusted. Those in doubt are left out."""
        return self._marks.problem if self._marks else None

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]:
        if self.tail.refresh():
            self._header, self._marks, self._line = None, None, 0
        yield from self._new_rows(limit, final)
        if self._marks and self._marks.settle():  # go back for the numbers that were left out
            self.tail, self._header, self._line = LineTail(self.tail.path), None, 0
            self.tail.refresh()
            yield from self._new_rows(limit, final)

    def _new_rows(self, limit: int, final: bool) -> Iterator[Reading]:
        for data in self.tail.lines(limit, final=final):
            self._line += 1
            line = data.decode("utf-8-sig", "replace")
            if self._header and self._marks:
                reading = read_record(self._record(line, self._header, self._marks))
                if reading.step is not None:
                    yield reading
            elif header := find_header([line], lambda names: "step" in _column_names(names)):
                self._header = header._replace(names=_column_names(header.names))
                self._marks = self._marks or DecimalMarks(header.separator)

    def _record(self, line: str, header: Header, marks: DecimalMarks) -> dict[str, str | None]:
        cells = [cell.strip() for cell in split_line(line, header.separator)]
        if len(cells) != len(header.names):
            return {}
        return {
            name: marks.with_point(cell, self._line, whole=name == "step")
            for name, cell in zip(header.names, cells, strict=True)
            if cell
        }


def _column_names(cells: list[str]) -> list[str]:
    """Return a header's names, all in lower case unless `step` already is."""
    names = [cell.strip() for cell in cells]
    return names if "step" in names else [name.lower() for name in names]


OPENERS: dict[str, Callable[[str], MetricFile]] = {
    "jsonl": JsonLines,
    "tensorboard": EventFile,
    "csv": CsvTable,
}
_NAMES = {
    "logging.jsonl": "jsonl",
    "trainer_log.jsonl": "jsonl",
    "metrics.jsonl": "jsonl",
    "metrics.csv": "csv",
}


def kind_of(name: str) -> str | None:
    """Return the key in `OPENERS` for a file of this name in a run's folder."""
    return "tensorboard" if ".tfevents." in name else _NAMES.get(name)
