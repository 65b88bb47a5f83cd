"""The options of a job. Flags, experiment keys, API arguments and form fields come from here."""

from __future__ import annotations

import re
from typing import Any

from gpudeck.common.options import Values, at_least, flag, integer, option, text
from gpudeck.common.units import parse_duration, parse_size


def label(value: object) -> str:
    name = text(value).strip()
    if not name or not name.isprintable() or len(name) > 200:
        raise ValueError(f"{name[:40]!r} must be 1 to 200 printable characters")
    return name


def _name(value: object) -> str:
    if (name := label(value)).isdecimal():
        raise ValueError(f"'{name}' would be taken for a job's id; put a letter in it")
    return name


def gpu_ids(value: object) -> tuple[str, ...]:
    """Indices or UUIDs, from a list or from `0,1` and `0-3`."""
    items = value if isinstance(value, list | tuple) else text(value).split(",")
    ids: list[str] = []
    for item in (text(item).strip() for item in items):
        if span := re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", item):
            ids += map(str, range(int(span[1]), int(span[2] or span[1]) + 1))
        elif item.startswith(("GPU-", "MIG-")):
            ids.append(item)
        else:
            raise ValueError(f"'{item}' is not a GPU's index or UUID; write them like 0,1")
    return tuple(dict.fromkeys(ids))


def _size(value: object) -> int:
    size = parse_size(value)
    if size < 1 << 20:
        raise ValueError(f"'{value}' is under a megabyte; add a unit, like 20G")
    return size


def _duration(value: object) -> float:
    if (seconds := parse_duration(value)) <= 0:
        raise ValueError("must be more than 0")
    return seconds


def _job(value: object) -> str:
    return text(getattr(value, "ref", value))


def _variable(value: object) -> str:
    if not re.match(r"[^=\s]+=", assignment := text(value)):
        raise ValueError(f"'{assignment}' is not NAME=VALUE")
    return assignment


def metric_choice(value: object) -> str:
    if not re.fullmatch(r".+:(min|max)", choice := text(value).strip()):
        raise ValueError(f"'{value}' is not METRIC:min or METRIC:max")
    return choice


class JobOptions(Values):
    name: str | None = option(_name, "What to call the job", metavar="NAME")
    group: str | None = option(label, "The group that it belongs to", metavar="NAME")
    priority: int = option(integer, "Higher starts first", 0, metavar="N")
    gpus: int | None = option(at_least(0), "Whole GPUs; default 1 where there are any", metavar="N")
    gpu_memory: int | None = option(_size, "Share GPUs, with this much on each", metavar="SIZE")
    gpu_type: str | None = option(text, "Only GPUs whose name matches", metavar="GLOB")
    gpu_ids: tuple[str, ...] | None = option(gpu_ids, "Only these GPUs", metavar="0,1")
    cpus: int | None = option(at_least(1), "CPUs to reserve", metavar="N")
    memory: int | None = option(_size, "RAM to reserve", metavar="SIZE")
    time: float | None = option(
        _duration, "Stop it after this long, like 2h; 90 is seconds", metavar="DURATION"
    )
    after: tuple[str, ...] = option(_job, "Start once this is done", metavar="JOB", repeat=True)
    after_any: tuple[str, ...] = option(
        _job, "Start once this has ended in any way", metavar="JOB", repeat=True
    )
    lock: tuple[str, ...] = option(
        label, "Never run beside a job with the same lock", metavar="NAME", repeat=True
    )
    retries: int = option(at_least(0), "Restarts after a failure", 0, metavar="N")
    preemptible: bool = option(flag, "Yield its GPUs to higher priority", False)
    hold: bool = option(flag, "Start held", False)
    resume_args: str | None = option(
        text, "Appended on later attempts, with ${checkpoint} filled in", metavar="ARGS"
    )
    stall_timeout: float | None = option(
        _duration, "Fail it once silent and idle for this long", metavar="DURATION"
    )
    env: tuple[str, ...] = option(_variable, "Set a variable", metavar="K=V", repeat=True)
    cwd: str | None = option(text, "The folder to run in", metavar="DIR")
    output: str | None = option(
        text, "Where the job writes its results", metavar="DIR", aliases=("output_dir",)
    )
    venv: str | None = option(text, "Run in this conda environment or venv", metavar="NAME|PATH")
    snapshot: bool | None = option(flag, "Run the code as it is now, whatever is edited later")
    select: str | None = option(
        metric_choice, "The metric that `best` goes by", metavar="METRIC:min|max"
    )
    target: str | None = option(text, "local, slurm, or a target from the settings", metavar="NAME")
    nodes: int = option(at_least(1), "Nodes, on Slurm", 1, metavar="N")
    partition: str | None = option(text, "The Slurm partition", metavar="NAME")
    continuations: int | None = option(
        at_least(0), "On Slurm: new allocations after the time limit", metavar="N"
    )
    sbatch: tuple[str, ...] = option(text, "One more sbatch option", metavar="OPT", repeat=True)

    def variables(self) -> dict[str, str]:
        return dict(assignment.split("=", 1) for assignment in self.env)


def option_text(name: str, value: Any) -> str:
    """An option's value as a person would type it. It parses back to the same value."""
    if value is None:
        return ""
    if name in ("gpu_memory", "memory"):
        power = max(p for p in range(5) if value % 1024**p == 0)
        return f"{value // 1024**power}{'BKMGT'[power]}"
    if name in ("time", "stall_timeout"):
        units = ((86400, "d"), (3600, "h"), (60, "m"))
        size, unit = next((pair for pair in units if value % pair[0] == 0), (1, "s"))
        return f"{value / size:.10g}{unit}"
    if name == "gpu_ids":
        return ",".join(value)
    if isinstance(value, list | tuple):
        import shlex

        return shlex.join(map(str, value))
    return text(value)
