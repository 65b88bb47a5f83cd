"""Reads the scalars in a TensorBoard event file.

The file is a series of records: a length, a checksum, an `Event` protocol buffer, a checksum.
TensorBoard's own reader needs numpy, which a supervisor cannot afford, so the fields are taken
by their numbers in its `event.proto`, `summary.proto` and `tensor.proto`.
"""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator

from gpudeck.engine.readers.files.protobuf import fields
from gpudeck.engine.readers.metrics.records import Reading, numbers_in
from gpudeck.engine.readers.tail import Tail

_HEADER, _FOOTER = 12, 4
_LARGEST = 1 << 16  # a larger record is an image, a graph or a histogram
_FLOAT, _DOUBLE = 1, 2  # TensorFlow's numbers for these types
_WALL_TIME, _STEP, _SUMMARY = 1, 2, 5  # the fields of an Event
_VALUE = 1  # of a Summary
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8  # of a Summary.Value
_DTYPE, _CONTENT, _FLOATS, _DOUBLES = 1, 4, 5, 6  # of a TensorProto
_HELD_OUT_FOLDERS = ("validation", "val", "valid", "eval", "test")
_REPEATS = ("_vs_iterations", " vs samples", " vs tokens")  # a metric again, on another axis


def _crc_table() -> list[int]:
    table = []
    for value in range(256):
        for _ in range(8):
            value = (value >> 1) ^ (0x82F63B78 if value & 1 else 0)
        table.append(value)
    return table


_CRC32C = _crc_table()


def is_header(data: bytes) -> bool:
    """Return whether twelve bytes are a record's length and its masked CRC-32C."""
    crc = 0xFFFFFFFF
    for byte in data[:8]:
        crc = _CRC32C[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    masked = (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF
    return data[8:12] == masked.to_bytes(4, "little")


class EventFile:
    """Follows an event file, and joins the scalars of one step into one reading."""

    def __init__(self, path: str) -> None:
        self.tail = Tail(path)
        self._directory = os.path.dirname(path)
        self._folder = os.path.basename(self._directory)
        self._buffer = b""
        self._to_drop = 0
        self._broken = False

    def readings(self, limit: int, *, final: bool = False) -> Iterator[Reading]:
        if self.tail.refresh():
            self._buffer, self._to_drop, self._broken = b"", 0, False
        merged: Reading | None = None  # PyTorch writes each scalar as an event of its own
        for record in self._records(limit):
            try:
                reading = self._event(record)
            except (ValueError, struct.error):
                continue
            if not reading.metrics:
                continue
            if merged and merged.step == reading.step:
                reading = reading._replace(metrics={**merged.metrics, **reading.metrics})
            elif merged:
                yield merged
            merged = reading
        if merged:
            yield merged

    def _records(self, limit: int) -> Iterator[bytes]:
        while limit > 0 and self.tail.backlog and not self._broken:
            if self._to_drop:
                dropped = min(self._to_drop, self.tail.backlog)
                self.tail.skip(dropped)
                self._to_drop -= dropped
                continue
            block = b"".join(self.tail.blocks(min(limit, _LARGEST)))
            limit -= len(block)
            data, at = self._buffer + block, 0
            while len(data) - at >= _HEADER:
                if not is_header(data[at : at + _HEADER]):
                    self._broken = True  # nothing marks where the next record starts
                    return
                length = int.from_bytes(data[at : at + 8], "little")
                end = at + _HEADER + length + _FOOTER
                if length > _LARGEST:
                    self._to_drop = max(0, end - len(data))
                elif end > len(data):
                    break
                else:
                    yield data[at + _HEADER : end - _FOOTER]
                at = end
            self._buffer = data[at:]

    def _event(self, record: bytes) -> Reading:
        event = dict(fields(record))
        scalars = {}
        if isinstance(summary := event.get(_SUMMARY), bytes):
            for number, entry in fields(summary):
                if number != _VALUE or not isinstance(entry, bytes):
                    continue
                value = dict(fields(entry))
                tag, scalar = value.get(_TAG), _scalar(value)
                if isinstance(tag, bytes) and scalar is not None:
                    scalars[self._name(tag.decode())] = scalar
        time, step = event.get(_WALL_TIME), event.get(_STEP, 0)
        clock = struct.unpack("<d", time)[0] if isinstance(time, bytes) else math.nan
        if not isinstance(step, int) or step >= 2**53:
            return Reading()
        return Reading(numbers_in(scalars), step, clock=clock if math.isfinite(clock) else None)

    def _name(self, tag: str) -> str:
        """Return the name that the same metric has in the run's log, or "" to leave it out."""
        if tag == "hp_metric" or tag.endswith(_REPEATS) or tag == "train/global_step":
            return ""
        group, _, name = tag.partition("/")
        if name and group in ("train", "eval"):  # the Trainer's
            return name if group == "train" else f"eval_{name}"
        if self._folder in ("train", *_HELD_OUT_FOLDERS):  # Keras's
            tag = tag.removeprefix("epoch_")
            split = "val" if self._folder == "validation" else self._folder
            return tag if split == "train" else f"{split}_{tag}"
        # `add_scalars` writes each line of a chart to a folder of its own, under the chart's tag.
        for start in (f"/{tag.replace('/', '_')}_", f"/{tag}/"):
            _, found, line = self._directory.rpartition(start)
            if found and "/" not in line:
                return f"{tag}/{line}"
        return tag


def _scalar(value: dict[int, int | bytes]) -> float | None:
    """Return the number in a `Summary.Value`, which is a plain float or a tensor of one."""
    if isinstance(simple := value.get(_SIMPLE_VALUE), bytes):
        return _float32(simple)
    if not isinstance(encoded := value.get(_TENSOR), bytes):
        return None
    tensor = dict(fields(encoded))
    data = tensor.get(_CONTENT) or tensor.get(_FLOATS) or tensor.get(_DOUBLES)
    if not isinstance(data, bytes):
        return None
    if tensor.get(_DTYPE) == _FLOAT and len(data) == 4:
        return _float32(data)
    if tensor.get(_DTYPE) == _DOUBLE and len(data) == 8:
        return float(struct.unpack("<d", data)[0])
    return None


def _float32(data: bytes) -> float:
    """Decode a float32 without the digits that widening it would invent."""
    value: float = struct.unpack("<f", data)[0]
    for digits in (7, 8):
        short = float(f"{value:.{digits}g}")
        if abs(short) < 3e38 and struct.pack("<f", short) == data:
            return short
    return value
