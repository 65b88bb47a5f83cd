"""Declares a job's options, the source of its flags, file keys, API arguments and form fields."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

from gpudeck.common.options import (
    Values,
    ValueType,
    at_least,
    declared,
    duration,
    flag,
    integer,
    option,
    size,
    text,
)
from gpudeck.engine.model.time_limits import NO_LIMIT, UNLIMITED, is_unlimited, parse_time_limit


def label(value: object) -> str:
    """Parse a short printable name, such as a group's or a lock's."""
    name = text(value).strip()
    if not name or not name.isprintable() or len(name) > 200:
        raise ValueError(f"{name[:40]!r} must be 1 to 200 printable characters")
    return name


def _name(value: object) -> str:
    if (name := label(value)).isdecimal():
        raise ValueError(f"'{name}' would be taken for a job's id; put a letter in it")
    return name


def gpu_ids(value: object) -> tuple[str, ...]:
    """Parse GPU indices, UUIDs or MIG slices, from a list or text like `0,1`, `0-3` or `0:1`."""
    items = value if isinstance(value, list | tuple) else text(value).split(",")
    ids: list[str] = []
    for item in (text(item).strip() for item in items):
        if span := re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", item):
            ids += map(str, range(int(span[1]), int(span[2] or span[1]) + 1))
        elif item.startswith(("GPU-", "MIG-")) or re.fullmatch(r"\d{1,3}:\d{1,2}", item):
            ids.append(item)
        else:
            raise ValueError(f"'{item}' is not a GPU's index or UUID; write them like 0,1")
    return tuple(dict.fromkeys(ids))


def _parse_memory(value: object) -> int:
    if (count := size(value)) < 1 << 20:
        raise ValueError(f"'{value}' is under a megabyte; add a unit, like 20G")
    return count


def _parse_time(value: object) -> float:
    if (seconds := duration(value)) <= 0:
        raise ValueError("must be more than 0")
    return seconds


def _parse_limit(value: object) -> float:
    return NO_LIMIT if is_unlimited(value) else _parse_time(parse_time_limit(value))


def _format_limit(limit: object) -> str:
    return UNLIMITED if limit in (NO_LIMIT, UNLIMITED) else duration.format(limit)


def _parse_job(value: object) -> str:
    return text(getattr(value, "ref", value))


def _variable(value: object) -> str:
    if not re.match(r"[^=\s]+=", assignment := text(value)):
        raise ValueError(f"'{assignment}' is not NAME=VALUE")
    return assignment


def metric_choice(value: object) -> str:
    """Parse `METRIC:min` or `METRIC:max`."""
    if not re.fullmatch(r".+:(min|max)", choice := text(value).strip()):
        raise ValueError(f"'{value}' is not METRIC:min or METRIC:max")
    return choice


_memory = ValueType(_parse_memory, size.format)
_time = ValueType(_parse_time, duration.format)
_limit = ValueType(_parse_limit, _format_limit)
_job = ValueType(_parse_job, completer="job")

# Each of these declares an option in one section of the form.
_general = partial(option, section="Job")
_resource = partial(option, section="Resources")
_scheduling = partial(option, section="Scheduling")
_running = partial(option, section="Running")
_target = partial(option, section="Target")


class JobOptions(Values):
    """Holds what a job asks for, apart from its command."""

    name: str | None = _general(
        _name, "What to call the job (default: its script's name)", metavar="NAME"
    )
    group: str | None = _general(
        label, "The group to list the job under", metavar="NAME", completer="group"
    )
    priority: int = _general(integer, "A job with a higher priority starts first", 0, metavar="N")
    gpus: int | None = _resource(
        at_least(0), "How many GPUs it needs (default: 1 where there are any)", metavar="N"
    )
    gpu_memory: int | None = _resource(
        _memory, "Share GPUs with other jobs, and need this much on each", metavar="SIZE"
    )
    gpu_type: str | None = _resource(text, "Use only GPUs whose name matches", metavar="GLOB")
    gpu_ids: tuple[str, ...] | None = _resource(
        gpu_ids, "Use only these GPUs", metavar="0,1", format=",".join
    )
    cpus: int | None = _resource(at_least(1), "How many CPUs to reserve", metavar="N")
    memory: int | None = _resource(_memory, "How much RAM to reserve", metavar="SIZE")
    time: float | None = _resource(
        _limit, "Stop it after this long, like 90s, 2h or 1-12:00:00", metavar="DURATION"
    )
    after: tuple[str, ...] = _scheduling(
        _job, "Start once that job has succeeded", metavar="JOB", repeat=True
    )
    after_any: tuple[str, ...] = _scheduling(
        _job, "Start once that job has ended in any way", metavar="JOB", repeat=True
    )
    lock: tuple[str, ...] = _scheduling(
        label, "Never run beside a job with the same lock", metavar="NAME", repeat=True
    )
    retries: int = _scheduling(
        at_least(0), "How many times to start it again if it fails or is lost", 0, metavar="N"
    )
    preemptible: bool = _scheduling(
        flag, "Stop and queue it again when a higher priority needs its GPUs", False
    )
    hold: bool = _scheduling(flag, "Keep it back until you release it", False)
    resume_args: str | None = _scheduling(
        text, "Arguments to add on later attempts, with ${checkpoint} filled in", metavar="ARGS"
    )
    stall_timeout: float | None = _scheduling(
        _time, "Fail it after this long with no output and no CPU or GPU use", metavar="DURATION"
    )
    hang_timeout: float | None = _scheduling(
        _time, "Fail it once its steps stop for this long", metavar="DURATION"
    )
    env: tuple[str, ...] = _running(
        _variable, "Set an environment variable", metavar="K=V", repeat=True
    )
    cwd: str | None = _running(
        text, "The folder to run in (default: the current one)", metavar="DIR", completer="folder"
    )
    output: str | None = _running(
        text,
        "Where the job writes its results",
        metavar="DIR",
        completer="folder",
        aliases=("output_dir",),
    )
    venv: str | None = _running(
        text, "Run in this conda environment or venv", metavar="NAME|PATH", completer="venv"
    )
    snapshot: bool | None = _running(flag, "Run the code as it is now, whatever is edited later")
    select: str | None = _running(
        metric_choice,
        "The metric that decides which step and run are best",
        metavar="METRIC:min|max",
    )
    over: str | None = _running(
        label, "A sweep's seed parameter: settings are judged by their mean", metavar="PARAM"
    )
    target: str | None = _target(
        text, "local, slurm, or a target from the settings", metavar="NAME", completer="target"
    )
    nodes: int = _target(at_least(1), "On Slurm: how many nodes it needs", 1, metavar="N")
    partition: str | None = _target(text, "The Slurm partition", metavar="NAME")
    continuations: int | None = _target(
        at_least(0), "On Slurm: how many times it may go on after its time limit", metavar="N"
    )
    pack: int | None = _target(
        at_least(1), "On Slurm: share allocations, this many jobs at a time", metavar="N"
    )
    sbatch: tuple[str, ...] = _target(text, "One more sbatch option", metavar="OPT", repeat=True)

    def restated(self) -> dict[str, Any]:
        """Return the options that are not at their default, as values that can be given again."""
        return self.given() | ({"time": UNLIMITED} if self.time == NO_LIMIT else {})

    def variables(self) -> dict[str, str]:
        """Return the variables that `env` sets, by name."""
        return dict(assignment.split("=", 1) for assignment in self.env)


_DECLARED = declared(JobOptions)


def option_text(name: str, value: Any) -> str:
    """Write a job option's value as a person would type it. It parses back to the same value."""
    return _DECLARED[name].to_text(value)
