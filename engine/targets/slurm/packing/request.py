"""Turns what one point asks of Slurm into what a pack of them does. It does no I/O."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from gpudeck.common.errors import UserError
from gpudeck.engine.batch_scripts.flags import Flag, last_values
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.settings.targets import SlurmConfig

LEADER_MODULE = "gpudeck.engine.targets.slurm.packing.leader"
_GPU_FLAGS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_REFUSED = ("ntasks", "ntasks-per-gpu", "overcommit", "tres-per-task")
_MEGABYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}


def refuse_unpackable(options: JobOptions, config: SlurmConfig, asked: Sequence[Flag]) -> None:
    """Raise if a job with these options could not be given a step of its own."""
    if options.nodes > 1:
        raise UserError("A packed job runs on one node. Leave out --nodes or --pack.", key="pack")
    if options.gpus and config.gres == "none":
        problem = "This target has `gres: none`, so Slurm cannot deal its GPUs out to packed jobs."
        raise UserError(f"{problem} Leave out --pack.", key="pack")
    for flag in asked:
        if flag.name in _REFUSED:
            problem = f"--pack makes each job one task, so sbatch's --{flag.name} cannot be used."
            raise UserError(problem, key="pack")


def for_pack(asked: Sequence[Flag], options: JobOptions, points: int) -> list[Flag]:
    """Return the options for a pack of this many points, each of which has `asked`."""
    slots, given = min(options.pack or 1, points), last_values(asked)
    dropped, added = {*_GPU_FLAGS, "gres"}, {"ntasks": str(slots)}
    gres = [item for item in given.get("gres", "").split(",") if item]
    if others := [item for item in gres if not re.match(r"gpu(:|$)", item)]:
        added["gres"] = ",".join(others)
    if options.gpus:
        added["gpus-per-task"] = f"{_gpu_type(given, gres)}{options.gpus}"
    if not any(re.match(r"(--)?nodes|-N", text) for text in options.sbatch):
        dropped.add("nodes")
    cpus = given.get("cpus-per-task", "1")
    if cpus == "1" and not {"cpus-per-gpu", "ntasks-per-core", "hint"} & given.keys():
        added["ntasks-per-core"] = "1"  # steps cannot share a core, though it has two threads
    memory = re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", given.get("mem", "").upper())
    if memory and cpus.isdecimal():  # --mem is for a node, however many slots it has
        dropped.add("mem")
        megabytes = int(memory[1]) * _MEGABYTES[memory[2]]
        if "cpus-per-gpu" in given and options.gpus:
            added["mem-per-gpu"] = f"{math.ceil(megabytes / options.gpus)}M"
        else:
            added["mem-per-cpu"] = f"{math.ceil(megabytes / max(1, int(cpus)))}M"
    kept = [flag for flag in asked if flag.name not in dropped]
    return kept + [Flag(name, value) for name, value in added.items()]


def _gpu_type(given: Mapping[str, str], gres: Sequence[str]) -> str:
    """Return the type of GPU that is asked for and a colon, or "" if any will do."""
    values = [given[name] for name in _GPU_FLAGS if name in given]
    values += [item.removeprefix("gpu:") for item in gres if item.startswith("gpu:")]
    kind = values[0].partition(":")[0] if values else ""
    return f"{kind}:" if kind and (":" in values[0] or not kind.isdecimal()) else ""
