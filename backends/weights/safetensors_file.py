"""One safetensors file, read by offset once its header has been checked."""

from __future__ import annotations

import json
import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from gpudeck.backends.weights.dtypes import STORED
from gpudeck.backends.weights.tensors import Array, TensorInfo
from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size

MAX_HEADER = 100_000_000  # the format's own limit
_MAX_AXES = 32
_AGAIN = "Download or copy it again."


class SafetensorsFile:
    """A `TensorSource`. It reads with pread, as mapped pages would count as our memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd = open_weights(path)
        weakref.finalize(self, os.close, self._fd)
        self.tensors: dict[str, TensorInfo] = {}
        self._offsets: dict[str, int] = {}
        self._read_header()

    def read(self, name: str, start: int, stop: int) -> Array:
        dtype = self.tensors[name].dtype
        data = np.empty((stop - start) * dtype.itemsize, np.uint8)
        offset, done = self._offsets[name] + start * dtype.itemsize, 0
        while done < data.size:
            count = os.preadv(self._fd, [data[done:].data], offset + done)
            if not count:
                raise UserError(f"{self.path} became shorter while {name} was being read.")
            done += count
        return data.view(dtype)

    def _read_header(self) -> None:
        size = os.fstat(self._fd).st_size
        length = int.from_bytes(os.pread(self._fd, 8, 0), "little")
        if length > MAX_HEADER:
            raise self._invalid("it does not start with a header")
        position = 8 + length
        if position > size:
            raise UserError(f"{self.path} is cut short: it ends within its header. {_AGAIN}")
        try:
            header = json.loads(os.pread(self._fd, length, 8).decode())
        except (ValueError, RecursionError):
            header = None
        if not isinstance(header, dict):
            raise self._invalid("its header is not a JSON object")
        header.pop("__metadata__", None)
        entries = [self._entry(name, entry) for name, entry in header.items()]
        for begin, end, info in sorted(entries, key=lambda entry: entry[:2]):
            if 8 + length + begin != position or end - begin != info.nbytes:
                raise self._invalid(f"the offsets of {info.name!r} do not fit its shape and place")
            self.tensors[info.name], self._offsets[info.name] = info, position
            position += info.nbytes
        if position > size:
            raise UserError(
                f"{self.path} is cut short: it has {format_size(size)}, and its header "
                f"describes {format_size(position - size)} more. {_AGAIN}"
            )
        if position < size:
            raise self._invalid("it goes on past its last tensor")

    def _entry(self, name: str, entry: Any) -> tuple[int, int, TensorInfo]:
        fields = entry if isinstance(entry, dict) else {}
        code, shape, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
        if not (name.isprintable() and isinstance(code, str)):
            raise self._invalid(f"the entry for {name[:200]!r} is malformed")
        if code.startswith(("F4", "F6_", "F8_")):
            raise quantised(self.path, f"{name} is stored as {code[:12]!r}")
        if code not in STORED:
            raise self._invalid(f"{name} has the unsupported dtype {code[:12]!r}")
        shape, offsets = _counts(shape), _counts(offsets)
        if shape is None or offsets is None or len(offsets) != 2:
            raise self._invalid(f"the shape or the offsets of {name} are malformed")
        return offsets[0], offsets[1], TensorInfo(name, shape, STORED[code])

    def _invalid(self, reason: str) -> UserError:
        return UserError(f"{self.path} is not a valid safetensors file: {reason}. {_AGAIN}")


def open_weights(path: Path) -> int:
    """A descriptor of a weights file that is not a Git LFS pointer."""
    if not path.is_file():
        raise UserError(f"{path} is missing. {_AGAIN}", cause="missing_file")
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", cause="missing_file") from None
    if os.pread(fd, 32, 0).startswith(b"version https://git-lfs"):
        os.close(fd)
        raise UserError(
            f"{path} is a Git LFS pointer, not the weights. Run 'git lfs pull' in {path.parent}."
        )
    return fd


def quantised(path: Path, evidence: str) -> UserError:
    return UserError(
        f"{path} is quantised ({evidence}). Use the model's bfloat16, float16 or float32 "
        "weights, and quantise the result afterwards."
    )


def _counts(value: object) -> tuple[int, ...] | None:
    if not isinstance(value, list) or len(value) > _MAX_AXES:
        return None
    return tuple(value) if all(type(n) is int and 0 <= n < 1 << 48 for n in value) else None
