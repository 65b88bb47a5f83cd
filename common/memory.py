"""Reads how much memory this process and this machine have, within any cgroup limit.

Backends call this in environments that may lack psutil, and so does `run`, so it reads /proc.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

_MACHINE_COUNTERS = ("MemTotal", "MemAvailable", "SwapTotal", "SwapFree")
_CGROUP_COUNTERS = (
    *("hierarchical_memory_limit", "total_inactive_file", "total_active_file"),  # of v1 alone
    *("inactive_file", "active_file"),
)


class SystemMemory(NamedTuple):
    """The RAM and swap that we may use, in bytes."""

    total: int
    available: int
    swap_total: int
    swap_used: int
    limited: bool  # `total` is a cgroup's limit, below the machine's RAM

    @property
    def used(self) -> int:
        return self.total - self.available


def system_memory(root: str = "") -> SystemMemory:
    """Return the machine's memory, or its cgroup's. `root` is where /proc and /sys are found."""
    kilobytes = read_counters(f"{root}/proc/meminfo", *_MACHINE_COUNTERS)
    info = {name: size * 1024 for name, size in kilobytes.items()}
    total, available = info["MemTotal"], info["MemAvailable"]
    for folder in cgroup_folders("memory", root):
        stat = read_counters(f"{folder}/memory.stat", *_CGROUP_COUNTERS)
        limit = _read_int(f"{folder}/memory.max") or stat.get("hierarchical_memory_limit")
        if limit and limit < total:
            charged = _read_int(f"{folder}/memory.current")
            charged = charged or _read_int(f"{folder}/memory.usage_in_bytes") or 0
            prefix = "total_" if "total_inactive_file" in stat else ""
            cache = stat.get(f"{prefix}inactive_file", 0) + stat.get(f"{prefix}active_file", 0)
            total, available = limit, max(0, min(available, limit, limit - charged + cache))
    swap = info.get("SwapTotal", 0)
    limited = total < info["MemTotal"]
    return SystemMemory(total, available, swap, swap - info.get("SwapFree", 0), limited)


def process_memory() -> int:
    """Return this process's resident bytes."""
    return read_counters("/proc/self/status", "VmRSS").get("VmRSS", 0) * 1024


def cgroup_folders(controller: str, root: str = "") -> Iterator[str]:
    """Yield this process's cgroup for a controller, v1 or v2, and then each of its ancestors."""
    for line in read_kernel_file(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts), -1, -1):
            folder = os.path.join(f"{root}/sys/fs/cgroup", controllers, *parts[:depth])
            if os.path.isdir(folder):
                yield folder


def read_counters(path: str, *names: str) -> dict[str, int]:
    """Return those of these counters that a kernel file has as `name number` or `name: number`."""
    text = "\n" + read_kernel_file(path).replace(":", " ")
    after = {name: text.partition(f"\n{name} ")[2].split(maxsplit=1) for name in names}
    return {name: int(words[0]) for name, words in after.items() if words and words[0].isdecimal()}


def read_kernel_file(path: str) -> str:
    """Return the text of a file in /proc or /sys, which is empty if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.readall())
    except OSError:
        return ""


def _read_int(path: str) -> int | None:
    text = read_kernel_file(path).strip()
    return int(text) if text.isdecimal() else None  # v2 writes "max" for no limit
