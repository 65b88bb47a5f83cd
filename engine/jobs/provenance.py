"""Records what an attempt ran with. It reads files, and never starts the job's Python."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpudeck.common.memory import system_memory
from gpudeck.engine.jobs.commands import which
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.probes import git as repository
from gpudeck.engine.probes.limits import usable_cpus

# Compiled here, in the launcher, and so not again in each supervisor that it forks.
_SHEBANG = re.compile(rb"#!\s*(/\S*/python[\d.]*)\s")
_VENV_VERSION = re.compile(r"version(?:_info)?\s*=\s*(\d+\.\d+(?:\.\d+)?)")
_HEADER_VERSION = re.compile(r'PY_VERSION\s+"([^"]+)"')


def collect(
    command: Sequence[str],
    cwd: str,
    environment: Mapping[str, str],
    *,
    output: str | None,
    report: GpuReport | None,
    git: Any = None,
) -> dict[str, Any]:
    """Describe the code, Python and machine of an attempt. A snapshot's job gives `git`."""
    system, python = os.uname(), interpreter(command, cwd, environment)
    if not git and (root := repository.root_of(cwd)):
        git = repository.state(root, repository.named_files(command, cwd))
    free, total = disk_space(output or cwd)
    return {
        "command": list(command),
        "git": git,
        "host": system.nodename,
        "os": f"{system.sysname} {system.release} {system.machine}",
        "python": python and {"version": _version(python), "executable": python},
        "packages": _packages(python),
        "cpus": {"present": os.cpu_count(), "usable": usable_cpus()},
        "memory": system_memory().total,
        "disk": {"total": total, "free": free},
        "gpus": [
            {"name": gpu.name, "memory_total": gpu.memory_total}
            for gpu in (report.gpus if report else ())
        ],
        "driver": report.driver if report else None,
    }


def disk_space(path: str) -> tuple[int | None, int | None]:
    """Return the free and total bytes of the disk where this path is, or would be."""
    while not os.path.exists(path):
        path = os.path.dirname(path) or "/"
    try:
        disk = os.statvfs(path)
    except OSError:
        return None, None
    return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize


def interpreter(command: Sequence[str], cwd: str, environment: Mapping[str, str]) -> str | None:
    """Return the Python that the command or its script names, or else the one on its PATH."""
    words = command[2].split() if len(command) > 2 and command[1] == "-c" else []
    for word in (command[0], *words[:1]):
        if (path := which(word, cwd, environment)) is None:
            continue
        if os.path.basename(path).startswith("python"):
            return os.path.normpath(path)
        with suppress(OSError), open(path, "rb") as script:
            if named := _SHEBANG.match(script.read(256)):
                return os.fsdecode(named[1])
    return which("python", cwd, environment) or which("python3", cwd, environment)


def site_folders(python: str | None) -> list[str]:
    """List the folders that hold a Python's installed packages."""
    if python is None:
        return []
    library, versions = f"{os.path.dirname(os.path.dirname(python))}/lib", []
    with suppress(OSError):
        versions = [name for name in os.listdir(library) if name.startswith("python3")]
    found = (f"{library}/{name}/{kind}-packages" for name in versions for kind in ("site", "dist"))
    return sorted({os.path.realpath(folder) for folder in found if os.path.isdir(folder)})


def _packages(python: str | None) -> dict[str, str]:
    names = sorted(name for folder in site_folders(python) for name in os.listdir(folder))
    pairs = (
        name.removesuffix(".dist-info").partition("-")
        for name in names
        if name.endswith(".dist-info")
    )
    return {package.lower().replace("_", "-"): version for package, _, version in pairs}


def _version(python: str) -> str | None:
    real = os.path.realpath(python)
    prefix, base = (os.path.dirname(os.path.dirname(path)) for path in (python, real))
    for path, pattern in (
        (f"{prefix}/pyvenv.cfg", _VENV_VERSION),
        (f"{base}/include/{os.path.basename(real)}/patchlevel.h", _HEADER_VERSION),
    ):
        with suppress(OSError), open(path, errors="replace") as file:
            if found := pattern.search(file.read()):
                return found[1]
    return os.path.basename(real).removeprefix("python") if "." in os.path.basename(real) else None
