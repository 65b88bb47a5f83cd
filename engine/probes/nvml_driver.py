"""Finds out whether a new process could use the NVIDIA driver, without loading pynvml."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

LIBRARY = "libnvidia-ml.so.1"
NOT_LOADED, NO_LIBRARY, MISMATCH = 9, 12, 18  # NVML's error codes
SILENT = "The NVIDIA driver does not answer. See `dmesg`; a reboot usually mends that."
_PROBLEMS = {
    NO_LIBRARY: "No NVIDIA driver was found.",
    NOT_LOADED: "No NVIDIA driver is loaded.",
    MISMATCH: "The NVIDIA driver and its library differ in version. A reboot usually mends that.",
}
_START = f"""import ctypes, os
try: code = ctypes.CDLL({LIBRARY!r}).nvmlInit_v2()
except OSError: code = {NO_LIBRARY}
os._exit(min(code, 255))"""
_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel", "0x1da3": "Gaudi"}


def problem_words(code: int, name: object = None) -> str:
    """Return the sentences for an error with which NVML does not start."""
    error = name or f"code {code}"
    return _PROBLEMS.get(code, f"The NVIDIA driver reports an error: {error}. Try `nvidia-smi`.")


def is_broken(code: int) -> bool:
    """Say whether that error means GPUs that cannot be used, and not a machine without any."""
    return "NVIDIA" in card_makers() if code == NOT_LOADED else code != NO_LIBRARY


def has_library() -> bool:
    """Say whether the driver's library is installed. This takes no process, and cannot hang."""
    import _ctypes  # `ctypes` itself would slow every submit on a machine without GPUs

    try:
        _ctypes.dlclose(_ctypes.dlopen(LIBRARY))
    except OSError:  # the loader knows only the value that this process started with
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        return any(os.path.exists(f"{folder}/{LIBRARY}") for folder in folders if folder)
    return True


def new_process_problem(patience: float) -> str | None:
    """Start NVML in a new process, and return why that fails, if it does.

    After an upgrade of the driver's packages, only the processes that had started go on working.
    """
    import subprocess

    quiet = subprocess.DEVNULL
    command = [sys.executable, "-I", "-S", "-c", _START]
    process = subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet, cwd="/")
    try:
        process.communicate(timeout=patience)  # wakes when the pipe closes, where `wait` polls
    except subprocess.TimeoutExpired:
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # stuck in the driver, it cannot die
            process.communicate(timeout=0.5)
        return SILENT
    return problem_words(process.returncode) if process.returncode else None


def card_makers(devices: str = "/sys/bus/pci/devices") -> list[str]:
    """List who made the graphics cards and accelerators on the PCI bus."""
    makers = set()
    for name in os.listdir(devices) if os.path.isdir(devices) else ():
        with suppress(OSError), open(f"{devices}/{name}/class") as kind:
            if kind.read(4) in ("0x03", "0x12"):
                with open(f"{devices}/{name}/vendor") as vendor:
                    makers.add(_VENDORS.get(vendor.read().strip(), ""))
    return sorted(makers - {""})
