"""Judges whether what others have on a GPU keeps a whole-GPU job off it."""

from __future__ import annotations

from typing import NamedTuple

from gpudeck.common.units import format_size
from gpudeck.engine.model.gpu import Gpu, GpuProcess

CUDA_CONTEXT = 200 << 20  # a compute process this large has begun to use the GPU
UNEXPLAINED = 1 << 30  # so much memory is somebody's work, whoever holds it
BROWSER = 512 << 20  # a desktop's programs compute a little too, as when they decode video
DESKTOP = 8 << 30  # the most that passes for a desktop, if that is no more than half the card


class Strangers(NamedTuple):
    """Says who else uses a GPU."""

    users: list[GpuProcess]
    busy: str | None  # follows "GPU 3 "; None if they are not in the way


def strangers_on(gpu: Gpu, hidden: int, busy_memory: int | None) -> Strangers:
    """Weigh the processes that are not ours, and the `hidden` memory that no process explains."""
    # Windows manages the memory itself, so there the driver gives none for a process.
    screen = gpu.display or gpu.windows or any(p.graphics and p.memory is None for p in gpu.foreign)
    drawing = [p for p in gpu.foreign if p.graphics or (screen and is_browser(p))]
    desktop = _memory(drawing) + (hidden if screen else 0)
    if desktop <= min(DESKTOP, (gpu.memory_total or 0) // 2):
        working = [process for process in gpu.foreign if process not in drawing]
        hidden = 0 if screen else hidden
    else:
        working = list(gpu.foreign)
    computing = [process for process in working if not process.graphics]
    users = [p for p in computing if p.memory is None]
    if busy_memory is None:
        users += [p for p in computing if (p.memory or 0) >= CUDA_CONTEXT]
    memory, limit = _memory(working) + hidden, UNEXPLAINED if busy_memory is None else busy_memory
    much = memory >= max(1, limit)
    if much and not users and _memory(working) >= hidden:
        users = working
    if is_exclusive(gpu):  # there, the smallest context turns ours away
        users = users or [process for process in gpu.foreign if not process.graphics]
    if users:
        largest = max(users, key=lambda process: process.memory or 0)
        if largest.user is None:
            return Strangers(users, f"is used by process {largest.pid}, whose owner is unknown")
        return Strangers(users, f"is used by {largest.user}'s process {largest.pid}")
    if much:
        rounded = format_size(max(1, round(memory / 2**30)) << 30)
        return Strangers([], f"has about {rounded} in use by processes that we cannot see")
    return Strangers([], None)


def is_exclusive(gpu: Gpu) -> bool:
    """Say whether a GPU admits one process at a time. An MPS server lets many in as one."""
    return gpu.compute_mode == "exclusive" and not any(
        p.type == "mps" or (p.command or "").startswith("nvidia-cuda-mps") for p in gpu.processes
    )


def is_browser(process: GpuProcess) -> bool:
    return process.type == "compute+graphics" and (process.memory or 0) < BROWSER


def _memory(processes: list[GpuProcess]) -> int:
    return sum(process.memory or 0 for process in processes)
