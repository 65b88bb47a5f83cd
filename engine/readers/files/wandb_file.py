"""Reads `run-ID.wandb`, in which W&B keeps a run on the local disk, online or offline.

After a header, the file is a LevelDB log: blocks of 32 KiB, holding records that are cut into
pieces at the blocks' ends. Each record is a protocol buffer, whose fields are taken by their
numbers in W&B's `wandb_internal.proto`. W&B writes whole blocks, so the file lags behind the run.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator
from typing import Any

from gpudeck.engine.readers.files.protobuf import fields
from gpudeck.engine.readers.files.table_rows import TableRows
from gpudeck.engine.readers.metrics.records import Reading, numbers_in
from gpudeck.engine.readers.tail import Tail

MAGIC = b":W&B"
_HEADER, _BLOCK, _LARGEST = 7, 1 << 15, 1 << 22
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4  # the kinds of piece
_HISTORY, _SUMMARY, _SENDER = 2, 3, 200  # the fields of a Record
_ITEM = 1  # of a history, a summary or a config
_KEY, _NESTED_KEY, _INTEGER, _NUMBER, _JSON = 1, 2, 5, 6, 16  # of an item


class WandbFile:
    """Follows the metrics in a run's file."""

    def __init__(self, path: str) -> None:
        self.tail = Tail(path)
        self._start()

    def _start(self) -> None:
        self._buffer, self._at = b"", _HEADER  # the unread bytes, and the offset of the next piece
        self._record: bytes | None = None
        self._rows = TableRows()
        self._logged: set[str] = set()
        self._has_own_steps = False

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]:
        for record in self.records(limit):
            try:
                if isinstance(history := record.get(_HISTORY), bytes):
                    yield from self._logged_row(items(history))
                elif isinstance(summary := record.get(_SUMMARY), bytes) and _SENDER in record:
                    values = numbers_in(items(summary))  # what the run itself put in its summary
                    if values := {k: v for k, v in values.items() if k not in self._logged}:
                        yield Reading(values)
            except (ValueError, struct.error):
                continue

    def records(self, limit: int) -> Iterator[dict[int, int | bytes]]:
        """Yield the fields of each new record in about `limit` bytes, without damaged ones."""
        if self.tail.refresh():
            self._start()
        for kind, piece in self._pieces(limit):
            if kind in (_WHOLE, _FIRST):
                self._record = b""
            if self._record is not None:
                self._record = self._record + piece if len(self._record) < _LARGEST else None
            if kind in (_WHOLE, _LAST) and (record := self._record) is not None:
                self._record = None
                try:
                    yield dict(fields(record))
                except ValueError:
                    continue

    def _pieces(self, limit: int) -> Iterator[tuple[int, bytes]]:
        for block in self.tail.blocks(limit):
            data = self._buffer + block
            start = self.tail.offset - len(data)
            while (at := self._at - start) + _HEADER <= len(data):
                room = _BLOCK - self._at % _BLOCK
                length, kind = struct.unpack_from("<HB", data, at + 4)
                if not _WHOLE <= kind <= _LAST or _HEADER + length > room:  # padding, or damage
                    self._at += room
                    self._record = self._record if room < _HEADER else None
                elif at + _HEADER + length <= len(data):
                    self._at += _HEADER + length
                    yield kind, data[at + _HEADER : at + _HEADER + length]
                else:
                    break
            self._buffer = data[self._at - start :]

    def _logged_row(self, row: dict[str, Any]) -> Iterator[Reading]:
        """Read one call of `wandb.log`. W&B's count of those is the step of a run that has none."""
        if len(self._logged) < 10_000:
            self._logged.update(row)
        if "train/global_step" in row:  # the Trainer's, whose other records use these names
            row = {k.removeprefix("train/").replace("eval/", "eval_", 1): v for k, v in row.items()}
        calls = row.pop("_step", None)
        self._has_own_steps = self._has_own_steps or self._rows.has_step(row)
        if reading := self._rows.read(row if self._has_own_steps else {**row, "step": calls}):
            yield reading


def items(message: bytes) -> dict[str, Any]:
    """Return the values in a history, a summary or a config, by name, without charts and media."""
    values: dict[str, Any] = {}
    for number, item in fields(message):
        if number != _ITEM or not isinstance(item, bytes):
            continue
        parts = fields(item)
        keys = (key for n, key in parts if n in (_KEY, _NESTED_KEY) and isinstance(key, bytes))
        values[b".".join(keys).decode(errors="replace")] = _value(dict(parts))
    media = tuple(name.removesuffix("_type") for name in values if name.endswith("._type"))
    return {name: value for name, value in values.items() if not name.startswith(media)}


def _value(item: dict[int, int | bytes]) -> Any:
    if isinstance(text := item.get(_JSON), bytes):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return None
    if isinstance(whole := item.get(_INTEGER), int):
        return (whole >> 1) ^ -(whole & 1)
    return (
        struct.unpack("<d", number)[0] if isinstance(number := item.get(_NUMBER), bytes) else None
    )
