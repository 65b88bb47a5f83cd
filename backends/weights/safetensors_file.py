"""Reads one safetensors file by offset, once the safetensors library has checked its header."""

from __future__ import annotations

import os
import re
import weakref
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from gpudeck.backends.weights.dtypes import FLOAT8, STORED
from gpudeck.backends.weights.tensors import Array, TensorInfo
from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size

_MAX_AXES = 32
_MAX_LENGTH = 1 << 48  # of one axis; in an empty tensor, the file's size does not bound it
_AGAIN = "Download or copy it again."


class SafetensorsFile:
    """A `TensorSource` over one safetensors file.

    It reads with pread, as mapped pages would count as our memory. FP8 tensors are refused,
    unless `float8` says that the caller will apply their scales.
    """

    def __init__(self, path: Path, *, float8: bool = False) -> None:
        self.path = path
        self._dtypes = STORED | FLOAT8 if float8 else STORED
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
        try:
            # Only names, dtypes and shapes are asked for: numpy has no bfloat16 to load.
            with safe_open(self.path, framework="numpy") as file:
                slices = {name: file.get_slice(name) for name in file.offset_keys()}
                entries = [(name, s.get_dtype(), s.get_shape()) for name, s in slices.items()]
        except SafetensorError as error:
            raise self._explain(error) from None
        except (OSError, MemoryError) as error:
            raise UserError(
                f"Cannot map {self.path} into memory to check it: {error}. Raise `ulimit -v`, "
                "or copy the model to a local disk.",
                cause="exception",
            ) from None
        # The library has checked that the tensors follow the header in this order, with no gaps.
        position = 8 + int.from_bytes(os.pread(self._fd, 8, 0), "little")
        for name, code, shape in entries:
            self.tensors[name] = info = self._tensor_info(name, code, tuple(shape))
            self._offsets[name] = position
            position += info.nbytes

    def _tensor_info(self, name: str, code: str, shape: tuple[int, ...]) -> TensorInfo:
        """Describe a tensor, refusing what the format allows and we cannot use."""
        if not name.isprintable():
            raise self._invalid(f"the entry for {name[:200]!r} is malformed")
        if code not in self._dtypes and code.startswith(("F4", "F6_", "F8_")):
            raise quantised_error(self.path, f"{name} is stored as {code!r}")
        if code not in self._dtypes:
            raise self._invalid(f"{name} has the unsupported dtype {code!r}")
        if len(shape) > _MAX_AXES or any(length >= _MAX_LENGTH for length in shape):
            raise self._invalid(f"the shape of {name} is malformed")
        return TensorInfo(name, shape, self._dtypes[code])

    def _explain(self, error: SafetensorError) -> UserError:
        """Restate the library's refusal, which names neither the file nor a fix."""
        # It may quote the header, so it is cut and its control characters are escaped.
        reason = repr(str(error).removeprefix("Error while deserializing header: ")[:120])[1:-1]
        if reason in ("header too small", "invalid header length"):
            return UserError(f"{self.path} is cut short: it ends within its header. {_AGAIN}")
        if "not fully covered" in reason:
            size = format_size(os.fstat(self._fd).st_size)
            return UserError(
                f"{self.path} is cut short, or goes on past its last tensor: it has {size}, "
                f"which is not what its header describes. {_AGAIN}"
            )
        if newer := re.search(r"unknown variant `(F[468]_\w+)`", reason):
            return quantised_error(self.path, f"a tensor is stored as {newer[1]!r}")
        if reason == "header too large":
            return self._invalid("it does not start with a header")
        if reason.startswith(("invalid JSON", "invalid UTF-8")):
            detail = reason.partition(": ")[2]
            return self._invalid(f"its header is not a JSON object of tensors ({detail})")
        return self._invalid(reason)

    def _invalid(self, reason: str) -> UserError:
        return UserError(f"{self.path} is not a valid safetensors file: {reason}. {_AGAIN}")


def open_weights(path: Path) -> int:
    """Open a weights file and return its descriptor. Raise if it is missing or an LFS pointer."""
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


def quantised_error(path: Path, evidence: str) -> UserError:
    """Return the error for weights that are already quantised."""
    return UserError(
        f"{path} is quantised ({evidence}). Use the model's bfloat16, float16 or float32 "
        "weights, and quantise the result afterwards. To export an adapter of it, name them with "
        "--base."
    )
