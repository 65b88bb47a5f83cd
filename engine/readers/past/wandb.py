"""Reads `wandb-metadata.json`: a run's command and the machine that it ran on."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

from gpudeck.common.redaction import redacted
from gpudeck.common.secrets import MASK, without_secrets
from gpudeck.engine.probes.git import without_credentials
from gpudeck.engine.readers.metrics.records import as_count, as_float
from gpudeck.engine.readers.text import printable

_PINNED = re.compile(r"^([\w.-]+)==(\S+)", re.MULTILINE)
_MOST_GPUS = 64
_LONGEST_ARGUMENT = 10_000


class Metadata(NamedTuple):
    """What W&B recorded as a run started, with its secrets masked."""

    command: tuple[str, ...]
    arguments: tuple[str, ...]
    cwd: str | None
    started_at: float | None
    provenance: dict[str, Any]


def is_metadata(data: Mapping[str, Any]) -> bool:
    return "startedAt" in data and ("program" in data or "os" in data)


def read_metadata(data: Mapping[str, Any], requirements: str = "") -> Metadata:
    """Take the command and the machine from a parsed `wandb-metadata.json`.

    `requirements` is the text of the `requirements.txt` that W&B saves beside it.
    """
    program, executable = _text(data.get("program")), _text(data.get("executable"))
    listed = data.get("args")
    arguments = _masked([str(word) for word in listed] if isinstance(listed, list) else [])
    # `python -m package` is recorded as the program "-m package".
    started = program.split(" ", 1) if program and program.startswith("-m ") else [program]
    command = (executable or "python", *filter(None, started), *arguments) if program else ()
    git, disk, cpu = (
        _mapping(data.get("git")),
        _mapping(data.get("disk")),
        _mapping(data.get("cpu")),
    )
    disk = disk if "total" in disk else _mapping(disk.get("/") or next(iter(disk.values()), None))
    total, used = _bytes(disk.get("total")), _bytes(disk.get("used"))
    remote = _text(without_credentials(str(git.get("remote") or "")))
    commit = _text(git.get("commit"))
    version = _text(data.get("python"))
    # Old clients count the logical CPUs that a process may use, and the physical ones present.
    counts = [as_count(data.get("cpu_count") or cpu.get("count"))]
    counts.append(usable := as_count(data.get("cpu_count_logical") or cpu.get("countLogical")))
    provenance = {
        "command": list(command) or None,
        "git": {"remote": remote, "commit": commit} if remote or commit else None,
        "host": _text(data.get("host")),
        "os": _text(data.get("os")),
        "python": {"version": version and version.split()[-1], "executable": executable},
        "packages": dict(_PINNED.findall(requirements)) or None,
        "cpus": {"present": max(filter(None, counts), default=None), "usable": usable},
        "memory": _bytes(_mapping(data.get("memory")).get("total")),
        "disk": {"total": total, "free": total - used if total and used is not None else None},
        "gpus": _gpus(data),
    }
    return Metadata(command, arguments, _cwd(data), _time(data.get("startedAt")), provenance)


def _gpus(data: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    for key in ("gpu_nvidia", "gpu_devices", "gpu_amd"):
        if isinstance(devices := data.get(key), list) and devices:
            return [
                {
                    "name": _text(device.get("name") or device.get("cardSeries")),
                    "memory_total": as_count(
                        device.get("memoryTotal") or device.get("memory_total")
                    ),
                }
                for device in map(_mapping, devices[:_MOST_GPUS])
            ]
    name = _text(data.get("gpu"))
    number = min(as_count(data.get("gpu_count")) or 1, _MOST_GPUS)
    return [{"name": name, "memory_total": None} for _ in range(number)] if name else None


def _cwd(data: Mapping[str, Any]) -> str | None:
    """Return the folder in which the run started, if the paths show it.

    `root` is the repository's, which need not be that folder.
    """
    program, local = _text(data.get("program")), _text(data.get("codePathLocal"))
    if program and local and program.endswith(f"/{local}"):
        return program.removesuffix(f"/{local}") or "/"
    return _text(data.get("root")) if program == data.get("codePath") else None


def _masked(arguments: list[str]) -> tuple[str, ...]:
    masked, previous = [], ""
    for word in arguments:
        name, assigned, _ = word.partition("=")
        if assigned and _is_secret(name):
            masked.append(f"{name}={MASK}")
        elif previous.startswith("--") and _is_secret(previous) and not word.startswith("--"):
            masked.append(MASK)
        else:
            masked.append(without_secrets(word[:_LONGEST_ARGUMENT]))
        previous = "" if assigned else word
    return tuple(masked)


def _is_secret(name: str) -> bool:
    return not redacted({re.sub(r"\W", "_", name[:100]).strip("_"): None})


def _bytes(value: object) -> int | None:
    """Return a size in bytes. Old clients write gibibytes, and new ones bytes."""
    size = as_float(value)
    if size is None or not math.isfinite(size) or size < 0:
        return None
    return round(size * 2**30 if size < 2**24 else size)


def _time(value: object) -> float | None:
    """Return a time as seconds since the epoch. It is in UTC, though old clients do not say so."""
    match = re.match(r"(.{19})(\.\d+)?([-+]\d\d:\d\d)?", _text(value) or "")
    try:
        moment = datetime.fromisoformat(match[1] + (match[3] or "")) if match else None
    except ValueError:
        return None
    if not match or not moment:
        return None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() + float(match[2] or 0)


def _text(value: object) -> str | None:
    return printable(value, 4096) or None if isinstance(value, str) else None


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
