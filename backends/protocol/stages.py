"""Marks the stages of a backend's work, with the memory in use at each."""

import os
import sys

from gpudeck.backends.protocol.events import emit
from gpudeck.common.memory import process_memory, system_memory
from gpudeck.common.units import format_size


def stage(name: str) -> None:
    """Say, as an event and in the log, that a stage begins."""
    process, system, gpu = process_memory(), system_memory(), gpu_memory()
    emit(
        stage=name,
        memory=process,
        memory_used=system.used,
        memory_available=system.available,
        **gpu,
    )
    parts = [
        f"process {format_size(process)}",
        f"system {format_size(system.used)}/{format_size(system.total)}",
        f"available {format_size(system.available)}",
        *(f"{key.replace('gpu_', 'GPU ')} {format_size(size)}" for key, size in gpu.items()),
    ]
    if os.environ.get("RANK", "0") == "0":
        print(f"[{name}] {', '.join(parts)}", file=sys.stderr, flush=True)


def gpu_memory() -> dict[str, int]:
    """Return torch's view of the current GPU, as event fields.

    It never imports torch or starts CUDA.
    """
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return {}
    return {
        "gpu_allocated": cuda.memory_allocated(),
        "gpu_reserved": cuda.memory_reserved(),
        "gpu_total": cuda.get_device_properties(cuda.current_device()).total_memory,
    }
