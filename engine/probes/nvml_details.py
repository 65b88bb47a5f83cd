"""Takes the NVML readings that only a person needs, as a process of its own.

For each line on stdin, `{"gpus": [index, ...], "sensors": bool}`, it prints a JSON line for each
of those GPUs. It ends once nobody has asked for a while, which lets the driver rest.
"""

from __future__ import annotations

import json
import signal
import sys
import time
from functools import cache, lru_cache
from typing import Any

import pynvml as nvml

from gpudeck.engine.probes.nvml_calls import ask, try_call

PATIENCE = 20  # seconds, for a hung call and for the next question alike
_RECENT = 2.0  # seconds; the driver keeps older samples too
_STEADY_FOR = 15.0  # seconds
_MODES = {
    nvml.NVML_COMPUTEMODE_DEFAULT: "default",
    nvml.NVML_COMPUTEMODE_EXCLUSIVE_THREAD: "exclusive",
    nvml.NVML_COMPUTEMODE_PROHIBITED: "prohibited",
    nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS: "exclusive",
}


def _sm_use(handle: object) -> dict[int, int] | None:
    """Return the latest SM use of each process that is not idle, or None if it is not measured."""
    since = int((time.time() - _RECENT) * 1e6)
    samples, error = try_call("nvmlDeviceGetProcessUtilization", handle, since)
    if error not in (nvml.NVML_SUCCESS, nvml.NVML_ERROR_NOT_FOUND):  # the latter: all were idle
        return None
    in_order = sorted(samples or (), key=lambda sample: sample.timeStamp)
    return {sample.pid: sample.smUtil for sample in in_order if sample.smUtil <= 100}


@cache
def _handle(index: int) -> object:
    return nvml.nvmlDeviceGetHandleByIndex(index)


@lru_cache(maxsize=128)
def _steady_sensors(index: int, period: int) -> dict[str, Any]:
    """Read, once in each period, what seldom changes."""
    handle = _handle(index)

    def ecc(kind: int) -> Any:
        return ask("nvmlDeviceGetTotalEccErrors", handle, kind, nvml.NVML_VOLATILE_ECC)

    return {
        "sm_clock_max": ask("nvmlDeviceGetMaxClockInfo", handle, nvml.NVML_CLOCK_SM),
        "memory_clock_max": ask("nvmlDeviceGetMaxClockInfo", handle, nvml.NVML_CLOCK_MEM),
        "ecc_corrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "ecc_uncorrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        "mode": _MODES.get(ask("nvmlDeviceGetComputeMode", handle)),
    }


def _sensors(index: int) -> dict[str, Any]:
    handle = _handle(index)
    rates = ask("nvmlDeviceGetUtilizationRates", handle)
    state = ask("nvmlDeviceGetPerformanceState", handle)
    return {
        "sm_clock": ask("nvmlDeviceGetClockInfo", handle, nvml.NVML_CLOCK_SM),
        "memory_clock": ask("nvmlDeviceGetClockInfo", handle, nvml.NVML_CLOCK_MEM),
        "fan": ask("nvmlDeviceGetFanSpeed", handle),
        "memory_bandwidth": rates and rates.memory,
        "performance_state": None if state == nvml.NVML_PSTATE_UNKNOWN else state,
        **_steady_sensors(index, int(time.monotonic() // _STEADY_FOR)),
    }


def _read_gpu(index: int, *, sensors: bool) -> dict[str, Any]:
    try:
        return {"sm": _sm_use(_handle(index)), "sensors": _sensors(index) if sensors else None}
    except nvml.NVMLError:  # the queue's own sample says what is wrong with it
        return {"sm": None, "sensors": None}


def main() -> None:
    """Answer each line on stdin, until it closes or stays silent."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(PATIENCE)
    nvml.nvmlInit()
    for line in sys.stdin:
        signal.alarm(PATIENCE)
        question = json.loads(line)
        for index in question["gpus"]:
            print(json.dumps(_read_gpu(index, sensors=question["sensors"])), flush=True)
