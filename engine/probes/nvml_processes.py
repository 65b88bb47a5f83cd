"""Lists the processes on a GPU, whichever version of those calls the driver has."""

from __future__ import annotations

import ctypes
import struct
from functools import cache
from typing import Any

import pynvml as nvml

from gpudeck.engine.probes.nvml_calls import FAULTS
from gpudeck.engine.probes.nvml_driver import LIBRARY

_LISTS = {"compute": "Compute", "graphics": "Graphics", "mps": "MPSCompute"}
# An entry's size by the call's version. The first 535 drivers added a field without a new
# version, and pynvml then reads every entry but the first from the wrong place.
_SIZES = {"_v3": (24, 32), "_v2": (24, 32), "": (16, 24, 32)}
_NOT_AVAILABLE = 2**64 - 1


def list_processes(handle: object) -> tuple[list[dict[str, Any]], int]:
    """Return the fields of each `GpuProcess`, and NVML's error code for the compute list."""
    found: dict[int, dict[str, Any]] = {}
    codes = {}
    for kind, name in _LISTS.items():
        entries, codes[kind] = _newest_list(handle, name)
        for pid, memory in entries:
            earlier = found.get(pid, {})
            both = earlier.get("type") == "compute" and kind == "graphics"
            found[pid] = {
                "pid": pid,
                "memory": max(filter(None, (memory, earlier.get("memory"))), default=memory),
                "graphics": kind == "graphics" and not both,
                "type": "compute+graphics" if both else kind,
            }
    return list(found.values()), codes["compute"]


def _newest_list(handle: object, name: str) -> tuple[list[tuple[int, int | None]], int]:
    code = nvml.NVML_ERROR_FUNCTION_NOT_FOUND
    for version, sizes in _SIZES.items():
        if call := _function(f"nvmlDeviceGet{name}RunningProcesses{version}"):
            entries, code = _list(call, handle, sizes)
            if code != nvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                return entries, code
    return [], code


def _list(
    call: Any, handle: object, sizes: tuple[int, ...]
) -> tuple[list[tuple[int, int | None]], int]:
    room = 16
    for _ in range(3):  # processes may start between two calls
        count, buffer = ctypes.c_uint(room), ctypes.create_string_buffer(room * sizes[-1])
        if (code := call(handle, ctypes.byref(count), buffer)) != nvml.NVML_ERROR_INSUFFICIENT_SIZE:
            break
        room = 2 * max(room, count.value)
    if code in FAULTS:
        raise nvml.NVMLError(code)
    if code or not count.value:
        return [], code
    data = buffer.raw
    written = len(data.rstrip(b"\0"))
    size = next((size for size in sizes if written <= size * count.value), sizes[0])
    entries = (struct.unpack_from("IQ", data, n * size) for n in range(min(count.value, room)))
    return [(pid, None if memory == _NOT_AVAILABLE else memory) for pid, memory in entries], code


@cache
def _function(name: str) -> Any:
    return getattr(ctypes.CDLL(LIBRARY), name, None)
