"""Reads what the driver knows of a GPU's health. All the words here follow "GPU 3 "."""

from __future__ import annotations

import ctypes
import time
from contextlib import suppress
from typing import Any

import pynvml as nvml

from gpudeck.engine.probes.nvml_calls import ask

_RECOVERY_FIELD = 230  # NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which an older pynvml lacks
_RESET, _REBOOT = "needs a reset, says its driver", "needs a reboot, says its driver"
_RECOVERIES = {1: _RESET, 2: _REBOOT, 4: _RESET, 6: _RESET, 7: _REBOOT}  # the rest concern links
# NVIDIA's catalogue of Xids prescribes a reset or a reboot for these. Of the others, such as 13,
# 31 and 43, most are a program's own mistakes, or mere notices.
_FATAL_XIDS = {
    46: "a stop in its work",
    48: "a double-bit memory error",
    62: "a halt of its controller",
    64: "a failure to retire bad memory",
    74: "an NVLink error",
    79: "a fall off the bus",
    95: "an uncontained memory error",
    110: "a security fault",
    119: "a timeout of its firmware",
    120: "an error of its firmware",
    136: "a failure to start an NVLink",
    140: "an unrecovered memory error",
    143: "a failure to initialise",
    155: "an NVLink go down",
    156: "a part retired",
    158: "a fatal timeout",
}
_MILD_XIDS = {
    92: "many corrected memory errors",
    94: "a contained memory error",
    # The catalogue prescribes a reset here too, but programs bring it about on sound cards.
    109: "a timeout in switching programs",
}


class Xids:
    """Hears the faults that the driver announces, and keeps each GPU's latest."""

    def __init__(self) -> None:
        self._set = ask("nvmlEventSetCreate")
        self._indices: dict[int | None, int] = {}  # by the address of the handle
        self.fatal: dict[int, str] = {}  # by index, as is the next
        self.latest: dict[int, str] = {}

    def listen_to(self, index: int, handle: Any) -> None:
        """Ask for a GPU's events, unless that is done."""
        if self._set is not None and (address := _address(handle)) not in self._indices:
            self._indices[address] = index
            ask("nvmlDeviceRegisterEvents", handle, nvml.nvmlEventTypeXidCriticalError, self._set)

    def collect(self) -> None:
        """Take in the events that have come, without waiting for any."""
        with suppress(nvml.NVMLError):  # a lost GPU is found when it is read
            for _ in range(1000 if self._indices else 0):
                if (event := ask("nvmlEventSetWait", self._set, 0)) is None:
                    return
                index, xid = self._indices.get(_address(event.device)), event.eventData
                if index is not None and (what := _FATAL_XIDS.get(xid) or _MILD_XIDS.get(xid)):
                    self.latest[index] = f"had {what} (Xid {xid}, {time.strftime('%b %d %T')})"
                    if xid in _FATAL_XIDS:
                        self.fatal[index] = self.latest[index]


def read_health(index: int, handle: object, xids: Xids) -> dict[str, Any]:
    """Return a GPU's `ecc_errors`, `xid`, `fault` and `caution`."""
    xids.listen_to(index, handle)
    counter = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    errors = ask("nvmlDeviceGetTotalEccErrors", handle, *counter)
    _, _, remap_pending, remap_failed = ask("nvmlDeviceGetRemappedRows", handle) or (0, 0, 0, 0)
    fields = ask("nvmlDeviceGetFieldValues", handle, [_RECOVERY_FIELD])
    recovery = fields[0].value.uiVal if fields and not fields[0].nvmlReturn else 0
    fault = xids.fatal.get(index) or _RECOVERIES.get(recovery)
    if remap_failed:
        fault = fault or "has bad memory that it failed to replace"
    elif errors and ask("nvmlDeviceGetRetiredPagesPendingStatus", handle):
        fault = fault or "has bad memory that stays in use until a reset"
    caution = xids.latest.get(index)
    if errors:
        caution = "has had uncorrectable memory errors"
    elif remap_pending or recovery:  # newer cards keep work off a row that awaits its remapping
        caution = caution or "is due for a reset"
    return {"ecc_errors": errors, "xid": xids.latest.get(index), "fault": fault, "caution": caution}


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
