"""Reads and writes the header of a GGUF file: its metadata and its list of tensors.

The gguf package does both a value at a time, which takes seconds for a large vocabulary, and it
cannot change a file. Here a value stays as bytes until it is asked for.
"""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError

ALIGNMENT = 32  # of each tensor's data, unless the file says otherwise

_MAGIC, _VERSION = b"GGUF", 3
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_TYPES = {bool: 7, int: 5, float: 6, str: _STRING}
_UNSIGNED = 4  # llama.cpp wants a lone count in this type, and a list of them signed
_CHUNK = 16 << 20


class Placed(NamedTuple):
    """A tensor's entry in the header."""

    name: str
    shape: tuple[int, ...]  # outermost first, as in numpy
    kind: int
    offset: int  # from the start of the data


class Header(Mapping[str, Any]):
    """The header of an existing file, as a mapping of its metadata."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._encoded: dict[str, bytes] = {}
        self.tensors: list[Placed] = []
        self._alignment, self._data_start = ALIGNMENT, 0
        try:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                self._read(_Cursor(data))
        except (struct.error, ValueError, KeyError):
            raise UserError(f"{path.name} is not a valid GGUF file.", cause="exception") from None

    def __getitem__(self, key: str) -> Any:
        cursor = _Cursor(self._encoded[key])
        return cursor.value(cursor.number("I"))

    def __contains__(self, key: object) -> bool:
        return key in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)

    def amend(self, values: Mapping[str, Any]) -> None:
        """Set these values in the file. Its data moves in place, so it needs no second copy."""
        self._encoded |= {key: _encode(value) for key, value in values.items()}
        header = _assemble(self._encoded, self.tensors, self._alignment)
        with self._path.open("r+b") as file:
            size = max(file.seek(0, os.SEEK_END) - self._data_start, 0)
            offsets = range(0, size if len(header) != self._data_start else 0, _CHUNK)
            for offset in reversed(offsets) if len(header) > self._data_start else offsets:
                file.seek(self._data_start + offset)
                chunk = file.read(min(_CHUNK, size - offset))
                file.seek(len(header) + offset)
                file.write(chunk)
            file.seek(0)
            file.write(header)
            file.truncate(len(header) + size)
        self._data_start = len(header)

    def _read(self, cursor: _Cursor) -> None:
        magic, version, tensors, values = cursor.unpack("4sIQQ")
        if magic != _MAGIC or version not in (2, _VERSION):
            raise ValueError("this is another format")
        for _ in range(values):
            key, start = cursor.string(), cursor.position
            cursor.value(cursor.number("I"))
            self._encoded[key] = cursor.data[start : cursor.position]
        for _ in range(tensors):
            name = cursor.string()
            shape = cursor.unpack(f"{cursor.number('I')}Q")[::-1]
            self.tensors.append(Placed(name, shape, *cursor.unpack("IQ")))
        self._alignment = int(self.get("general.alignment") or ALIGNMENT)
        self._data_start = cursor.position + -cursor.position % self._alignment


def new_header(values: Mapping[str, Any], tensors: Sequence[Placed]) -> bytes:
    """Return the bytes that go before the data of the first tensor."""
    encoded = {key: _encode(value) for key, value in values.items() if value != []}
    return _assemble(encoded, tensors, ALIGNMENT)


class _Cursor:
    """Reads one value after another."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data, self.position = data, 0

    def unpack(self, form: str) -> tuple[Any, ...]:
        found = struct.unpack_from(f"<{form}", self.data, self.position)
        self.position += struct.calcsize(f"<{form}")
        return found

    def number(self, form: str) -> int:
        return int(self.unpack(form)[0])

    def string(self) -> str:
        start = self.position + 8
        self.position = start + int.from_bytes(self.data[self.position : start], "little")
        if self.position > len(self.data):
            raise ValueError("the file is cut short")
        return self.data[start : self.position].decode(errors="surrogateescape")

    def value(self, kind: int) -> Any:
        if kind != _ARRAY:
            return self.string() if kind == _STRING else self.unpack(_NUMBERS[kind])[0]
        kind, count = self.unpack("IQ")
        if kind in _NUMBERS:
            return list(self.unpack(f"{count}{_NUMBERS[kind]}"))
        return [self.value(kind) for _ in range(count)]


def _assemble(encoded: Mapping[str, bytes], tensors: Sequence[Placed], alignment: int) -> bytes:
    parts = [struct.pack("<4sIQQ", _MAGIC, _VERSION, len(tensors), len(encoded))]
    parts += [_string(key) + value for key, value in encoded.items()]
    for name, shape, kind, offset in tensors:
        place = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        parts.append(_string(name) + place)
    return b"".join([*parts, bytes(-sum(map(len, parts)) % alignment)])


def _encode(value: Any) -> bytes:
    if isinstance(value, list):
        kind = _TYPES[type(value[0])]
        return struct.pack("<IIQ", _ARRAY, kind, len(value)) + _items(kind, value)
    kind = _UNSIGNED if type(value) is int and value >= 0 else _TYPES[type(value)]
    return struct.pack("<I", kind) + _items(kind, [value])


def _items(kind: int, values: list[Any]) -> bytes | bytearray:
    if kind != _STRING:
        return struct.pack(f"<{len(values)}{_NUMBERS[kind]}", *values)
    joined = bytearray()
    for value in values:
        joined += _string(value)
    return joined


def _string(text: str) -> bytes:
    encoded = text.encode(errors="surrogateescape")
    return len(encoded).to_bytes(8, "little") + encoded
