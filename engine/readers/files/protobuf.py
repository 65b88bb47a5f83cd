"""Takes a protocol buffer apart by its field numbers, without the package that defines it."""

from __future__ import annotations

from functools import cache
from typing import Any

_FIXED_SIZES = {1: 8, 5: 4}  # bytes, by wire type


def fields(data: bytes) -> list[tuple[int, int | bytes]]:
    """Return a protocol buffer's field numbers and values. Raise ValueError for a damaged one."""
    empty, field_set, decode_error = _protobuf()
    try:
        message = empty.FromString(data)  # it declares no field, so all of them are unknown
    except decode_error:
        raise ValueError("not a protocol buffer") from None
    found = []
    for field in field_set(message):
        value = field.data
        if size := _FIXED_SIZES.get(field.wire_type):  # a float, which protobuf gives as an int
            value = value.to_bytes(size, "little")
        elif not isinstance(value, int | bytes):
            raise ValueError("these messages hold no groups")
        found.append((field.field_number, value))
    return found


@cache
def _protobuf() -> tuple[Any, Any, type[Exception]]:
    """Import protobuf, whose 4 MB only the reader of such a file should pay for."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.message import DecodeError
    from google.protobuf.unknown_fields import UnknownFieldSet

    return Empty, UnknownFieldSet, DecodeError
