"""Says which of this machine's processes are behind the pids that the driver lists."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from functools import cache

from gpudeck.engine.probes import processes
from gpudeck.engine.probes.processes import Process

CONTROL_DEVICE = "/dev/nvidiactl"  # whatever uses an NVIDIA GPU on Linux has it open
_SLACK = 0.05  # seconds; a start time is counted in ticks


def find_holder(pid: int, sampled: float) -> Process | None:
    """Return the process that the driver meant by a pid at that time, if it is alive and in view.

    The pid may have passed to a later process. In a container, the driver may also give the
    host's pid, which here can be that of an unrelated process.
    """
    process = processes.read_process(pid)
    if process is None or started_at(process) > sampled + _SLACK:
        return None
    return None if _pids_may_be_the_hosts() and _has_driver_open(pid) is False else process


def started_at(process: Process) -> float:
    """Return when a process started, in seconds since the epoch."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + process.start / processes.TICKS


def user_may_hold_gpus() -> bool:
    """Say whether it is worth asking the driver, which can take seconds, for the user's work."""
    if os.path.exists(CONTROL_DEVICE):
        own = (pid for pid in processes.all_pids() if processes.uid_of(pid) == os.getuid())
        return any(map(_has_driver_open, own))
    # Without the device, only a library from elsewhere can answer, such as the one under WSL.
    folders = "/usr/lib/wsl/lib", *os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return any(os.path.exists(f"{folder}/libnvidia-ml.so.1") for folder in folders)


@cache
def _pids_may_be_the_hosts() -> bool:
    return processes.in_container() and os.path.exists(CONTROL_DEVICE)


def _has_driver_open(pid: int) -> bool | None:
    """Say whether a process has the driver open, or return None if the kernel will not say."""
    try:
        descriptors = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return None
    for descriptor in descriptors:
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/{descriptor}") == CONTROL_DEVICE:
                return True
    return False
