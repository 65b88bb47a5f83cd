"""Reads GPUs through NVML, as a process of its own, since a call can hang for ever.

For each line on stdin, a JSON list of GPU indices to leave alone, it prints JSON lines:
`{"count", "driver"}` and then `{"gpus": [...]}` for each GPU, or one `{"problem"}`.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from functools import cache
from typing import Any

import pynvml as nvml

from gpudeck.engine.probes.nvml_calls import FAULTS, UNSUPPORTED, ask, try_call
from gpudeck.engine.probes.nvml_driver import is_broken, problem_words
from gpudeck.engine.probes.nvml_health import Xids, read_health
from gpudeck.engine.probes.nvml_processes import list_processes

PATIENCE = 120  # seconds; a hung call then ends this process, as its parent may be gone
_THROTTLES = {"power cap": 0x4, "hardware": 0x8, "thermal": 0x60, "power brake": 0x80}
_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_identities: dict[int, dict[str, Any]] = {}  # by index


def _read_gpu(index: int, xids: Xids) -> list[dict[str, Any]]:
    """Return the readings of a GPU, or of each of its MIG slices."""
    gpu: dict[str, Any] = {"index": index, **_identities.get(index, {})}
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        gpu.update(_identity(index, handle), **_sensors(handle))
        gpu.update(read_health(index, handle, xids))
        mig, code = try_call("nvmlDeviceGetMigMode", handle)
        in_mig_mode = bool(mig and mig[0])
        if (in_mig_mode or code not in (0, *UNSUPPORTED)) and (slices := _slices(handle, gpu)):
            return slices
        if in_mig_mode:
            return [{**gpu, "error": "is in MIG mode with no slices"}]
        return [{**gpu, **_memory_and_processes(handle), "links": _links(index)}]
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_NO_PERMISSION:
            return [{**gpu, "error": "is closed to you", "forbidden": True}]
        return [{**gpu, "error": FAULTS.get(error.value, f"cannot be read ({error})")}]


def _identity(index: int, handle: object) -> dict[str, Any]:
    """Return what never changes. Each part is asked for until the driver has given it once."""
    known = _identities.setdefault(index, {})
    if not known:
        cores = ask("nvmlDeviceGetNumGpuCores", handle)
        clock = ask("nvmlDeviceGetMaxClockInfo", handle, nvml.NVML_CLOCK_SM)
        major, minor = ask("nvmlDeviceGetCudaComputeCapability", handle) or (0, 0)
        known.update(speed=cores and clock and cores * clock, capability=major * 10 + minor or None)
        known["windows"] = "microsoft" in os.uname().release.lower() or (
            ask("nvmlDeviceGetCurrentDriverModel", handle) == nvml.NVML_DRIVER_WDDM
        )
    known["uuid"] = known.get("uuid") or ask("nvmlDeviceGetUUID", handle)
    known["name"] = known.get("name") or ask("nvmlDeviceGetName", handle)
    if "bus" not in known and (pci := ask("nvmlDeviceGetPciInfo", handle)):
        known["bus"] = str(pci.busId)
    return known


def _sensors(handle: object) -> dict[str, Any]:
    rates = ask("nvmlDeviceGetUtilizationRates", handle)
    power = ask("nvmlDeviceGetPowerUsage", handle)
    limit = ask("nvmlDeviceGetEnforcedPowerLimit", handle)
    throttles = ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle) or 0
    mode = _MODES.get(ask("nvmlDeviceGetComputeMode", handle))
    return {
        "utilization": rates and rates.gpu,
        "temperature": ask("nvmlDeviceGetTemperature", handle, nvml.NVML_TEMPERATURE_GPU),
        "power": power and round(power / 1000, 1),
        "power_limit": limit and round(limit / 1000, 1),
        "throttling": [name for name, bits in _THROTTLES.items() if throttles & bits],
        "compute_mode": mode,
        "display": bool(ask("nvmlDeviceGetDisplayActive", handle)),
    }


def _memory_and_processes(handle: object) -> dict[str, Any]:
    processes, list_code = list_processes(handle)
    found: dict[str, Any] = {"processes": processes}
    # The first version of this call counts the driver's own reservation as used.
    if memory := ask("nvmlDeviceGetMemoryInfo", handle, nvml.nvmlMemory_v2):
        found["memory_reserved"] = memory.reserved
    else:
        memory, code = try_call("nvmlDeviceGetMemoryInfo", handle)
        found["unified"] = code == nvml.NVML_ERROR_NOT_SUPPORTED
        if list_code and {code, list_code} - {0, *UNSUPPORTED} and not memory:
            # With neither reading, nothing says that it is free, or that it works.
            failure = list_code if code in UNSUPPORTED else code
            found["error"] = f"cannot be read ({nvml.NVMLError(failure)})"
    if memory:
        found.update(memory_total=memory.total, memory_used=memory.used)
    return found


def _slices(handle: object, gpu: dict[str, Any]) -> list[dict[str, Any]]:
    slices = []
    for number in range(ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0):
        part = ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, number)
        if part and (uuid := ask("nvmlDeviceGetUUID", part)):  # nothing else names a slice
            name = ask("nvmlDeviceGetName", part) or gpu["name"]
            slices.append(
                {**gpu, **_memory_and_processes(part), "uuid": uuid, "name": name, "mig": number}
            )
    return slices


@cache
def _links(index: int) -> list[str]:
    """Return the bus ids at the far ends of a GPU's NVLinks.

    Turning them into indices here would touch GPUs that may be hung.
    """
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    links = range(nvml.NVML_NVLINK_MAX_LINKS)
    active = [link for link in links if ask("nvmlDeviceGetNvLinkState", handle, link)]
    ends = [ask("nvmlDeviceGetNvLinkRemotePciInfo", handle, link) for link in active]
    return sorted({str(end.busId) for end in ends if end})


def _answer(**message: object) -> None:
    signal.alarm(PATIENCE)
    print(json.dumps(message), flush=True)


def main() -> None:
    """Answer each line on stdin with a sample, until stdin closes or the driver fails."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.alarm(PATIENCE)
    try:
        nvml.nvmlInit()
        driver, xids = ask("nvmlSystemGetDriverVersion"), Xids()
        for line in sys.stdin:
            signal.alarm(PATIENCE)
            count, skipped = nvml.nvmlDeviceGetCount(), json.loads(line)
            xids.collect()
            _answer(count=count, driver=driver)
            for index in range(count):
                _answer(gpus=[] if index in skipped else _read_gpu(index, xids))
            signal.alarm(0)
    except nvml.NVMLError as error:
        _answer(problem=problem_words(error.value, error), broken=is_broken(error.value))
