"""Reads GPUs through NVML, as a process of its own, since a call can hang for ever.

For each line on stdin, a JSON list of GPU indices to leave alone, it prints JSON lines:
`{"count", "driver"}` and then `{"gpus": [...]}` for each GPU, or one `{"problem"}`.
"""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import pynvml as nvml

PATIENCE = 120  # seconds; a hung call then ends this process, as its parent may be gone
_THROTTLES = {"power cap": 0x4, "hardware": 0x8, "thermal": 0x60, "power brake": 0x80}
_FAULTS = {
    nvml.NVML_ERROR_GPU_IS_LOST: "has fallen off the bus",
    nvml.NVML_ERROR_RESET_REQUIRED: "needs a reset",
}
_PROBLEMS = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: "No NVIDIA driver was found.",
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: "No NVIDIA driver is loaded.",
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "The NVIDIA driver and its library differ in version. A reboot usually mends that."
    ),
}


def _ask(call: Callable[..., Any], *args: object) -> Any:
    """Call NVML, and return None where it cannot say. A fault of the GPU itself is raised."""
    try:
        return call(*args)
    except nvml.NVMLError as error:
        if error.value in _FAULTS:
            raise
        return None
    except UnicodeDecodeError:  # some drivers return garbage for a name
        return None


def _read_gpu(index: int) -> list[dict[str, Any]]:
    """Return the readings of a GPU, or of each of its MIG slices."""
    gpu: dict[str, Any] = {"index": index}
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        gpu.update(uuid=nvml.nvmlDeviceGetUUID(handle), name=_ask(nvml.nvmlDeviceGetName, handle))
        gpu.update(_sensors(handle))
        if (_ask(nvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
            return _slices(handle, gpu) or [{**gpu, "error": "is in MIG mode with no slices"}]
        return [{**gpu, **_memory_and_processes(handle), "nvlink": _nvlink(index)}]
    except nvml.NVMLError as error:
        return [{**gpu, "error": _FAULTS.get(error.value, f"cannot be read ({error})")}]


def _sensors(handle: object) -> dict[str, Any]:
    rates = _ask(nvml.nvmlDeviceGetUtilizationRates, handle)
    power = _ask(nvml.nvmlDeviceGetPowerUsage, handle)
    limit = _ask(nvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    throttles = _ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
    return {
        "utilization": rates and rates.gpu,
        "temperature": _ask(nvml.nvmlDeviceGetTemperature, handle, nvml.NVML_TEMPERATURE_GPU),
        "power": power and round(power / 1000, 1),
        "power_limit": limit and round(limit / 1000, 1),
        "throttling": [name for name, bits in _THROTTLES.items() if throttles & bits],
    }


def _memory_and_processes(handle: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    # The first version of this call counts the driver's own reservation as used.
    memory = _ask(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
    try:
        memory = memory or nvml.nvmlDeviceGetMemoryInfo(handle)
        found.update(memory_total=memory.total, memory_used=memory.used)
    except nvml.NVMLError as error:
        if error.value in _FAULTS:
            raise
        found["unified"] = error.value == nvml.NVML_ERROR_NOT_SUPPORTED
    processes = {}
    for call, graphics in (
        (nvml.nvmlDeviceGetComputeRunningProcesses, False),
        (nvml.nvmlDeviceGetGraphicsRunningProcesses, True),
    ):
        for p in _ask(call, handle) or ():
            processes[p.pid] = {"pid": p.pid, "memory": p.usedGpuMemory, "graphics": graphics}
    return {**found, "processes": list(processes.values())}


def _slices(handle: object, gpu: dict[str, Any]) -> list[dict[str, Any]]:
    slices = []
    for number in range(_ask(nvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        if part := _ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, number):
            name = _ask(nvml.nvmlDeviceGetName, part) or gpu["name"]
            uuid = nvml.nvmlDeviceGetUUID(part)
            slices.append(
                {**gpu, **_memory_and_processes(part), "uuid": uuid, "name": name, "mig": number}
            )
    return slices


@cache
def _bus(index: int) -> str | None:
    try:
        return str(nvml.nvmlDeviceGetPciInfo(nvml.nvmlDeviceGetHandleByIndex(index)).busId)
    except nvml.NVMLError:
        return None


@cache
def _links(index: int) -> list[str]:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    links = range(nvml.NVML_NVLINK_MAX_LINKS)
    active = [link for link in links if _ask(nvml.nvmlDeviceGetNvLinkState, handle, link)]
    ends = [_ask(nvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link) for link in active]
    return sorted({str(end.busId) for end in ends if end})


def _nvlink(index: int) -> dict[str, Any]:
    """Return the bus ids of a GPU and of those that it is linked to.

    Turning them into indices here would touch GPUs that may be hung.
    """
    return {"bus": _bus(index), "links": _links(index)}


def _answer(**message: object) -> None:
    signal.alarm(PATIENCE)
    print(json.dumps(message), flush=True)


def main() -> None:
    """Answer each line on stdin with a sample, until stdin closes or the driver fails."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.alarm(PATIENCE)
    try:
        nvml.nvmlInit()
        driver = _ask(nvml.nvmlSystemGetDriverVersion)
        for line in sys.stdin:
            signal.alarm(PATIENCE)
            count, skipped = nvml.nvmlDeviceGetCount(), json.loads(line)
            _answer(count=count, driver=driver)
            for index in range(count):
                _answer(gpus=[] if index in skipped else _read_gpu(index))
            signal.alarm(0)
    except nvml.NVMLError as error:
        absent = error.value in (
            nvml.NVML_ERROR_LIBRARY_NOT_FOUND,
            nvml.NVML_ERROR_DRIVER_NOT_LOADED,
        )
        problem = _PROBLEMS.get(error.value, f"The NVIDIA driver reports an error: {error}.")
        _answer(problem=problem, broken=not absent)
