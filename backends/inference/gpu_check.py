"""Makes sure that torch can use the GPU which a job was given, so that none idles in silence."""

from __future__ import annotations

import ctypes
import os
import sys
import warnings
from contextlib import suppress

from gpudeck.backends.protocol.install_command import torch_command
from gpudeck.common.errors import UserError

REAL_GPUS = "GPUDECK_REAL_GPUS"  # set in a job whose GPUs are NVIDIA's, and not simulated


def require_gpu() -> None:
    """Raise if this job was given a real GPU, and torch cannot compute on it."""
    if os.environ.get(REAL_GPUS):
        try_gpu(int(os.environ.get("LOCAL_RANK", 0)))


def try_gpu(number: int | None) -> str:
    """Run a kernel on this GPU and say with what, or raise. With None, only look for GPUs."""
    import torch

    build, driver = torch.version.cuda, _drivers_cuda()
    ours = f"torch {torch.__version__} in {sys.executable}"
    with warnings.catch_warnings(record=True) as heard:  # torch gives its reason as a warning
        warnings.simplefilter("always")
        available = bool(build) and torch.cuda.is_available()
    if build is None:
        raise _unsuitable(f"{ours} is built without CUDA", driver)
    if not available and driver and int(build.partition(".")[0]) > driver[0]:
        has = ".".join(map(str, driver))
        raise _unsuitable(f"{ours} needs CUDA {build}, and the driver has {has}", driver)
    if not available:
        why = str(heard[0].message).partition(" (Triggered")[0] if heard else "it finds no GPU"
        raise UserError(f"{ours} cannot start CUDA: {why}. Try `nvidia-smi`.", cause="cuda_error")
    if number is None or number >= torch.cuda.device_count():
        return f"{ours} sees a GPU"
    try:
        torch.ones(1, device=f"cuda:{number}").add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        name, card = torch.cuda.get_device_name(number), torch.cuda.get_device_capability(number)
        raise _unsuitable(f"{ours} has no code for the {name}", driver, card) from None
    return f"{ours} computes on a GPU"


def _unsuitable(
    why: str, driver: tuple[int, int] | None, card: tuple[int, int] | None = None
) -> UserError:
    driver, card = driver or (12, 6), card or _own_card() or (8, 0)
    if driver >= (13, 0) and card >= (7, 5):  # CUDA 13 dropped the cards before Turing
        build = "cu130"
    elif card >= (10, 0):  # Blackwell came with 12.8
        build = "cu128"
    else:  # a build runs on any driver of its major version
        build = "cu126" if driver >= (12, 0) else "cu118"
    return UserError(
        f"{why}, so it cannot use the GPU. Run:\n  {torch_command(build)}\n"
        "Or name another environment with --venv, or use the CPU with --gpus 0.",
        cause="no_cuda",
    )


def _drivers_cuda() -> tuple[int, int] | None:
    """Return the newest CUDA that the driver supports. The job's environment may lack pynvml."""
    with suppress(OSError, AttributeError):
        nvml, version = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_int()
        if not (nvml.nvmlInit_v2() or nvml.nvmlSystemGetCudaDriverVersion(ctypes.byref(version))):
            return version.value // 1000, version.value % 1000 // 10
    return None


def _own_card() -> tuple[int, int] | None:
    """Return the compute capability of the job's first GPU, once `_drivers_cuda` has started NVML.

    The machine's first may be an old card for the screen, which wants another build.
    """
    name = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0] or "0"
    with suppress(OSError, AttributeError):
        nvml, handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
        major, minor = ctypes.c_int(), ctypes.c_int()
        if name.isdecimal():
            failed = nvml.nvmlDeviceGetHandleByIndex_v2(int(name), ctypes.byref(handle))
        else:
            failed = nvml.nvmlDeviceGetHandleByUUID(os.fsencode(name), ctypes.byref(handle))
        if not failed:
            nvml.nvmlDeviceGetCudaComputeCapability(handle, *map(ctypes.byref, (major, minor)))
            return (major.value, minor.value) if major.value else None
    return None
