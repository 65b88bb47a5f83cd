"""Checks the driver and each GPU for `gpudeck doctor`, and tries torch on one."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator

from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.common.units import plural
from gpudeck.engine.jobs import venvs
from gpudeck.engine.model.finding import Verdict
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.probes.nvml_driver import card_makers
from gpudeck.engine.settings.config_file import Settings

TORCH_TIMEOUT = 180.0  # a first import from a network disk takes minutes


def check_driver(report: GpuReport) -> Iterator[Verdict]:
    """Say what the driver has, and what keeps jobs off any of its GPUs."""
    if report.broken:
        yield "fault", report.problem or "", "GPU jobs wait until it works."
    elif report.problem:
        others = " and ".join(maker for maker in card_makers() if maker != "NVIDIA")
        which = f"The {others} GPUs here" if others else "GPUs of other makers, such as AMD,"
        fix = (
            f"{which} are not scheduled. Jobs run with their visibility variables as you set "
            "them; keep two off one GPU with --lock."
        )
        yield "warning", report.problem, fix
    else:
        kind = "simulated GPU" if report.gpus[0].simulated else "GPU"
        free = sum(gpu.available for gpu in report.gpus)
        yield "ok", f"{plural(len(report.gpus), kind)}, {free} free; driver {report.driver}", None
    for gpu in (gpu for gpu in report.gpus if not gpu.left_out):
        if gpu.error or gpu.set_aside or gpu.compute_mode == "prohibited":
            faulty = gpu.fault or (gpu.error and gpu.ordinal is not None)
            fix = f"No job is put on it; {gpu.way_out}."
            yield "fault" if faulty else "warning", f"GPU {gpu.label} {gpu.reason}", fix
        elif trouble := gpu.fault or gpu.caution:
            yield (
                "warning",
                f"GPU {gpu.label} {trouble}",
                "It is used last. Reset it when it is idle.",
            )


def check_torch(report: GpuReport, settings: Settings) -> Iterator[Verdict]:
    """Try the torch of the backends, and that of the `python` which `run` would find."""
    working = [g for g in report.gpus if not (g.error or g.set_aside or g.simulated or g.left_out)]
    if report.problem or not working:
        return
    # Computing on a GPU that is in use could take the memory that its job needs.
    gpu = max(working, key=lambda gpu: (gpu.available, gpu.memory_total or 0))
    visible = {"CUDA_VISIBLE_DEVICES": gpu.cuda_name or "", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    venv = venvs.for_backends(None, settings.venvs)
    pythons = {shutil.which("python") or shutil.which("python3"): None, venvs.python_of(venv): venv}
    by_folder = {os.path.dirname(path): (path, venv) for path, venv in pythons.items() if path}
    for python, venv in by_folder.values():
        command = [python, LAUNCHER, "--try-gpu", "compute" if gpu.available else "look"]
        yield from _try(
            venvs.with_activation_scripts(command, venv) if venv else command,
            {**venvs.activated(os.environ, venv), **visible},
            python,
        )


def _try(command: list[str], environment: dict[str, str], python: str) -> Iterator[Verdict]:
    try:
        done = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TORCH_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        yield "fault", f"torch in {python} hangs when it starts CUDA", "See `dmesg`."
        return
    except OSError as error:
        yield "fault", f"Cannot run {python}: {error.strerror}.", None
        return
    answer = done.stdout.rpartition("gpudeck: ")[2].strip()
    if done.returncode == 0 and answer:
        yield "ok", answer, None
    elif done.returncode == 2:
        detail, _, fix = answer.partition(" Run:\n  ")
        yield "fault", detail, "Run: " + fix.split("\n")[0] if fix else None
    elif done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        yield "warning", f"torch could not be tried in {python}: {last}", None
