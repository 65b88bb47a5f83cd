"""Keeps the memory of one training step on the CPU for the next.

glibc gives the top of its heap back to the kernel as soon as a step frees its activations, and
the next step then takes a page fault for each page of them.
"""

from __future__ import annotations

import ctypes
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT = 256 << 20
_LARGEST_BLOCK = 32 << 20  # where glibc's own threshold ends up; setting either stops it adapting


def keep_freed_memory() -> None:
    """Have glibc keep freed memory for reuse, unless the user has tuned the allocator."""
    tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if tuned or any(f"MALLOC_{name}_THRESHOLD_" in os.environ for name in ("TRIM", "MMAP")):
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT)
