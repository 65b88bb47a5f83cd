"""`gpudeck gpus`: print the GPUs, who holds them, and their processes."""

from __future__ import annotations

import time
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_duration, format_size
from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import Cell, open_deck, print_json, print_table, say
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.gpu_activity import GpuActivity, ListedProcess


def gpus(arguments: Arguments) -> int:
    with open_deck() as deck:
        deck.catch_up()
        changed = _set_aside_or_put_back(deck, arguments)
        asked = arguments.flags.get("cluster", False if changed else None)
        if asked or (asked is None and (not deck.settings.runs_locally or deck.on_login_node())):
            return _cluster(deck, arguments)
        report = deck.gpu_report(fresh=True)
        activity = deck.gpu_activity(report, sensors=bool(arguments.flags.get("json")))
    if report.problem:
        say(f"{report.problem} Jobs that need no GPU still run.")
    if arguments.flags.get("json"):
        print_json([_as_json(gpu, activity) for gpu in report.gpus])
    elif report.gpus:
        header: tuple[str, ...] = "GPU", "NAME", "MEMORY", "UTIL", "TEMP", "POWER", "HELD BY"
        print_table(header, [_cells(gpu) for gpu in report.gpus])
        if activity.processes:
            print()
            header = "GPU", "PID", "USER", "JOB", "MEMORY", "SM", "CPU", "RAM", "AGE", "COMMAND"
            print_table(header, [_process_cells(process) for process in activity.processes])
        for gpu in report.gpus:
            if gpu.caution:
                say(f"GPU {gpu.label} {gpu.caution}.")
    return 0


def _as_json(gpu: Gpu, activity: GpuActivity) -> dict[str, Any]:
    data, sensors = gpu.to_json(), activity.sensors.get(gpu.index)
    listed = {process.pid: process for process in activity.processes if process.gpu == gpu.label}
    data["processes"] = [{**each, **listed[each["pid"]].to_json()} for each in data["processes"]]
    return {**data, "sensors": sensors and sensors._asdict()}


def _set_aside_or_put_back(deck: Deck, arguments: Arguments) -> bool:
    flags = arguments.flags
    if "reason" in flags and "set_aside" not in flags:
        raise UserError("--reason goes with --set-aside.")
    if "set_aside" in flags:
        deck.set_gpu_aside(flags["set_aside"], flags.get("reason"))
    if "put_back" in flags:
        deck.put_gpu_back(flags["put_back"])
    return "set_aside" in flags or "put_back" in flags


def _cluster(deck: Deck, arguments: Arguments) -> int:
    cluster = deck.cluster(wait=20)
    if cluster.problem or cluster.time is None:
        say(f"Slurm does not answer{f': {cluster.problem}' if cluster.problem else ''}.")
    if arguments.flags.get("json"):
        print_json([{**node._asdict(), "total": node.total} for node in cluster.nodes])
    elif cluster.nodes:
        entries = sorted((*cluster.partitions, *cluster.nodes), key=lambda entry: entry.partition)
        rows = [
            (s.partition, s.node or "all", s.type, *map(str, (*s[3:6], s.barred)), s.note or "")
            for s in entries
        ]
        print_table(
            ("PARTITION", "NODE", "TYPE", "FREE", "USED", "DRAINED", "BARRED", "NOTE"), rows
        )
    return 1 if cluster.time is None else 0


def _cells(gpu: Gpu) -> list[Cell]:
    used = "?" if gpu.memory_used is None else format_size(gpu.memory_used)
    reason = (gpu.reason or "").removeprefix("is ")
    holders = [" ".join(f"#{job}" for job in gpu.jobs), reason, gpu.way_out]
    free = f"kept for the screen; --gpu-ids {gpu.label} uses it" if gpu.for_the_screen else "free"
    style = "red" if gpu.error else "green" if gpu.available else None
    return [
        gpu.label,
        gpu.name,
        f"{used}/{format_size(gpu.memory_total)}" if gpu.memory_total else "",
        "" if gpu.utilization is None else f"{gpu.utilization}%",
        "" if gpu.temperature is None else f"{gpu.temperature}C",
        "" if gpu.power is None else f"{gpu.power:.0f}W",
        ("; ".join(filter(None, holders)) or free, style),
    ]


def _process_cells(process: ListedProcess) -> list[Cell]:
    return [
        process.gpu or "",
        str(process.pid),
        process.user or "unknown",
        process.job_name,
        "?" if process.gpu_memory is None else format_size(process.gpu_memory),
        "" if process.sm is None else f"{process.sm}%",
        "" if process.cpu is None else f"{process.cpu:.0f}%",
        "" if process.host_memory is None else format_size(process.host_memory),
        "" if process.started_at is None else format_duration(time.time() - process.started_at),
        process.command_line or "cannot be seen from here",
    ]


COMMAND = Command(
    gpus,
    "Print the GPUs, who holds them, and their processes",
    "",
    "gpudeck gpus --json",
    (
        Flag("cluster", "Slurm's GPUs by node; the default on a login node"),
        Flag("set_aside", "Start no more jobs on these GPUs", "0,1"),
        Flag("reason", "Why they are set aside", "TEXT"),
        Flag("put_back", "Use these GPUs again", "0,1"),
        JSON,
    ),
)
