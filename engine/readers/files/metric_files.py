"""Follows the files to which frameworks append their metrics."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from gpudeck.engine.readers.files.tensorboard import EventFile
from gpudeck.engine.readers.metrics.records import Reading, json_record, read_record, real
from gpudeck.engine.readers.tail import LineTail, Tail

_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,.'\s]\d{3})+([,.]\d+)?")
_FIX = "Save the numbers like 1000.5."


class MetricFile(Protocol):
    @property
    def tail(self) -> Tail: ...

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]: ...


class JsonLines:
    """ms-swift's `logging.jsonl`, LLaMA-Factory's `trainer_log.jsonl`, and others like them."""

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


class Table:
    """Lightning's `metrics.csv`, which is written anew whenever it gains a column."""

    def __init__(self, path: str) -> None:
        self.tail = LineTail(path)
        self.doubt: str | None = None  # about a spreadsheet's numbers, which can mean two things
        self._header: list[str] = []
        self._separator = ","
        self._line = 0
        self._marks: dict[str, str] = {}  # the first number with each decimal mark

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]:
        if self.tail.refresh():
            self._header, self._line, self._marks, self.doubt = [], 0, {}, None
        for line in self.tail.lines(limit, final=final):
            self._line += 1
            cells = self._cells(line.decode("utf-8-sig", "replace"))
            if not self._header:
                lowered = [cell.lower() for cell in cells]
                self._header = cells if "step" in cells else lowered if "step" in lowered else []
            elif len(cells) == len(self._header):
                pairs = zip(self._header, cells, strict=True)
                reading = read_record({n: self._number(n, cell) for n, cell in pairs if cell})
                if reading.step is not None:
                    yield reading

    def _cells(self, text: str) -> list[str]:
        if not self._header:
            self._separator = max(",;\t", key=text.count)
        try:
            return [cell.strip() for cell in next(csv.reader([text], delimiter=self._separator))]
        except csv.Error:
            return []

    def _number(self, name: str, cell: str) -> str:
        """With a decimal point. A comma counts as one in a file that has no other."""
        plain = cell.replace(",", ".")
        mark = "," if "," in cell else "." if "." in cell else None
        is_number = real(plain) is not None
        # A program may write the first step as 1.000, but not with a comma or among semicolons.
        odd_step = name == "step" and (mark == "," or self._separator == ";")
        if (odd_step or not is_number) and not self.doubt and _GROUPED.fullmatch(cell):
            self.doubt = f"'{cell}' on line {self._line} may have a thousands separator. {_FIX}"
        elif is_number and mark and mark not in self._marks:
            self._marks[mark] = f"'{cell}' on line {self._line}"
            if len(self._marks) > 1 and not self.doubt:
                first, second = self._marks.values()
                self.doubt = f"{first} and {second} have different decimal marks. {_FIX}"
        return plain


OPENERS: dict[str, Callable[[str], MetricFile]] = {
    "jsonl": JsonLines,
    "tensorboard": EventFile,
    "csv": Table,
}
_NAMES = {
    "logging.jsonl": "jsonl",
    "trainer_log.jsonl": "jsonl",
    "metrics.jsonl": "jsonl",
    "metrics.csv": "csv",
}


def kind_of(name: str) -> str | None:
    """Which of `OPENERS` reads a file of this name in a run's folder."""
    return "tensorboard" if ".tfevents." in name else _NAMES.get(name)
