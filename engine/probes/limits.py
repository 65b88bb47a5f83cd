"""Reads how many CPUs we were given, and the kernel's count of kills for lack of memory."""

from __future__ import annotations

import math
import os

from gpudeck.common.memory import cgroup_folders, read_counters, read_kernel_file


def usable_cpus(root: str = "") -> int:
    """Return the number of CPUs in the affinity mask, or the tightest cgroup quota if less."""
    cpus = len(os.sched_getaffinity(0))
    for folder in cgroup_folders("cpu", root):
        quota = _words(f"{folder}/cpu.max") or (
            _words(f"{folder}/cpu.cfs_quota_us") + _words(f"{folder}/cpu.cfs_period_us")
        )
        if len(quota) == 2 and quota[0].isdecimal():  # no quota is "max" in v2 and -1 in v1
            cpus = min(cpus, math.ceil(int(quota[0]) / int(quota[1])))
    return cpus


def oom_kills(root: str = "") -> int:
    """Return how many processes the kernel has killed for lack of memory.

    It covers the whole cgroup or machine, so a rise is evidence about a job, not proof.
    """
    for folder in cgroup_folders("memory", root):
        for name in ("memory.events", "memory.oom_control"):
            if counters := read_counters(f"{folder}/{name}", "oom_kill"):
                return counters["oom_kill"]
    return read_counters(f"{root}/proc/vmstat", "oom_kill").get("oom_kill", 0)


def _words(path: str) -> list[str]:
    return read_kernel_file(path).split()
