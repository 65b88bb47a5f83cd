"""Works out what a script's directives ask for on each node."""

from __future__ import annotations

import math
import re
import signal
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpudeck.engine.batch_scripts.directives import GPU_FLAGS, Directives

_GPU = re.compile(r"(?:gres[:/])?gpu(?:[:=](?!\d+$)([^:=]+))?(?:[:=](\d{1,9}))?")
_NO_LIMIT = ("unlimited", "infinite", "-1")


class NodeRequest(NamedTuple):
    """What a job gets on each of its nodes. None is left to the cluster."""

    nodes: int
    tasks: int
    cpus_per_task: int | None
    gpus: int
    memory: int | None
    time: float | None


class WarningSignal(NamedTuple):
    """The signal that `--signal` asks for, some seconds before the time limit."""

    number: int
    ahead: int
    to_script: bool  # and not to the tasks of its steps


def node_request(directives: Directives, given: Mapping[str, Any]) -> NodeRequest:
    """Return what the directives ask for, where the job options that were `given` override them."""
    total, per_node = _count(directives, "ntasks"), _count(directives, "ntasks-per-node")
    nodes = given.get("nodes") or _count(directives, "nodes")
    nodes = nodes or (math.ceil(total / per_node) if total and per_node else 1)
    tasks = math.ceil(total / nodes) if total else per_node or 1
    asked = {name: gpu_count(name, directives.get(name)) for name in GPU_FLAGS}
    gpus = max(
        asked["gres"],
        asked["gpus-per-node"],
        asked["gpus-per-socket"] * (_count(directives, "sockets-per-node") or 1),
        asked["gpus-per-task"] * tasks,
        math.ceil(asked["gpus"] / nodes),
    )
    gpus = given.get("gpus", gpus)
    if not (total or per_node):
        tasks = gpus // asked["gpus-per-task"] if asked["gpus-per-task"] else tasks
        tasks = gpus * (_count(directives, "ntasks-per-gpu") or 0) or tasks or 1
    per_gpu = (_count(directives, "cpus-per-gpu") or 0) * gpus // tasks
    cpus = given.get("cpus") or _count(directives, "cpus-per-task") or per_gpu or None
    memory = (
        _bytes(directives, "mem")
        or _bytes(directives, "mem-per-cpu") * (cpus or 1) * tasks
        or _bytes(directives, "mem-per-gpu") * gpus
    )
    time = given["time"] or None if "time" in given else _seconds(directives)
    return NodeRequest(nodes, tasks, cpus, gpus, given.get("memory") or memory or None, time)


def gpu_entries(name: str, value: str) -> list[tuple[str | None, int]]:
    """List the type and count of each kind of GPU in a value of `--gres`, `--gpus` or the like."""
    entries = value.split(",") if name == "gres" else [f"gpu:{v}" for v in value.split(",") if v]
    return [(found[1], int(found[2] or 1)) for found in map(_GPU.fullmatch, entries) if found]


def gpu_count(name: str, value: str) -> int:
    return sum(count for _, count in gpu_entries(name, value))


def gpu_kind(directives: Directives) -> str | None:
    """Return the type of GPU that the directives name, if they name one."""
    kinds = (kind for name in GPU_FLAGS for kind, _ in gpu_entries(name, directives.get(name)))
    return next(filter(None, kinds), None)


def other_resources(directives: Directives) -> list[str]:
    """List what `--gres` asks for besides GPUs."""
    entries = directives.get("gres").split(",")
    return [entry for entry in entries if entry and not _GPU.fullmatch(entry)]


def warning_signal(directives: Directives) -> WarningSignal | None:
    """Return the signal that the script wants before its time limit, if it wants one."""
    if "signal" not in directives:
        return None
    found = re.fullmatch(
        r"(?:([RB]+):)?(?:SIG)?(\w+)(?:@(\d{1,5}))?", directives.get("signal").upper()
    )
    names = {member.name[3:]: str(member.value) for member in signal.Signals}
    number = names.get(found[2], found[2]) if found else ""
    if not (found and number.isdecimal() and int(number) in signal.valid_signals()):
        raise directives.error("signal", "is an invalid signal. Write it like B:USR1@120.")
    return WarningSignal(int(number), int(found[3] or 60), "B" in (found[1] or ""))


def _count(directives: Directives, name: str) -> int | None:
    """Return an option's number. Of a range, as `--nodes` takes, return the least."""
    if name not in directives:
        return None
    if not (found := re.fullmatch(r"\s*\+?(\d{1,9})(k?)([-,:]\S*)?", directives.get(name).lower())):
        raise directives.error(name, "is an invalid numeric value. Give a whole number.")
    return int(found[1]) * (1024 if found[2] else 1)


def _bytes(directives: Directives, name: str) -> int:
    if name not in directives:
        return 0
    if not (found := re.fullmatch(r"(\d{1,15})(?:([KMGT])B?)?", directives.get(name).upper())):
        raise directives.error(name, "is an invalid size. Write it like 16G or 4000M.")
    size: int = int(found[1]) * 1024 ** ("KMGT".index(found[2] or "M") + 1)
    return math.ceil(size / 2**20) * 2**20


def _seconds(directives: Directives) -> float | None:
    text = directives.get("time").lower()
    if "time" not in directives or text in _NO_LIMIT:
        return None
    if not (found := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text)):
        raise directives.error("time", "is an invalid time. Write it like 30, 02:00:00 or 1-12.")
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return float(int(found[1] or 0) * 86400 + seconds) or None
