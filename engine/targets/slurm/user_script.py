"""Hands a user's batch script to sbatch.

sbatch gets the script's own first lines, and reads the directives itself. Below them the supervisor
starts, which runs the whole script. Slurm opens the script's output files, as it always would.
"""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from gpudeck.engine.batch_scripts import request
from gpudeck.engine.batch_scripts.directives import (
    GPU_FLAGS,
    MEMORY_FLAGS,
    Directives,
    directive,
    header_length,
    variable_for,
)
from gpudeck.engine.batch_scripts.file_names import output_patterns
from gpudeck.engine.batch_scripts.flags import Flag, last_values
from gpudeck.engine.batch_scripts.stored import chosen_options, directives_of
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.time_limits import for_sbatch
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm import script
from gpudeck.engine.targets.slurm.client import for_submitting
from gpudeck.engine.targets.slurm.user_options import read_all

OUTPUT, ERROR = 8, 9  # where the supervisor finds the files that Slurm opened
# The first two would keep sbatch from giving us the job's id, and a held job waits in the deck.
_NEVER_SENT = ("wait", "quiet", "hold")
_PER_GPU = ("mem-per-gpu", "cpus-per-gpu", "ntasks-per-gpu", "gpu-bind", "gpu-freq")


class UserScript:
    """Holds what sbatch is given for a script: the target's defaults, its lines, and overrides."""

    def __init__(self, spec: Spec, submitter: ShellEnvironment, config: SlurmConfig) -> None:
        assert spec.script
        self._config, self.folder = config, spec.script.folder
        self.directives = directives = directives_of(spec, submitter)
        chosen = chosen_options(spec)
        dropped = _superseded(chosen)
        extra = [flag for flag in directives.extra if flag.name not in dropped]
        flags = [*_defaults(config, directives, dropped), *extra]
        flags += _overrides(chosen, spec, directives, config)
        flags += [Flag("job-name", spec.script.job_name or directives.job_name)]
        flags += [Flag("chdir", spec.options.cwd)]
        self.flags = flags
        self._lines = _without(directives, dropped)
        unset = set(map(variable_for, dropped))
        variables = for_submitting(submitter.environment)
        self.environment = {k: v for k, v in variables.items() if k not in unset}

    @property
    def text(self) -> str:
        """The whole script, less the directives that job options replace."""
        return "\n".join(self._lines)

    @property
    def given(self) -> dict[str, str]:
        """Every option's value. Like any job of sbatch's, it is requeued unless it says no."""
        return {"requeue": "", **last_values([*self.directives.flags, *self.flags])}

    def command(self, added: Sequence[Flag], token: str) -> list[str]:
        """Return the sbatch command, with these options of ours."""
        comment = f"{self.given.get('comment', '')} {script.COMMENT}{token}".lstrip()
        ours = [Flag("parsable", None), Flag("comment", comment), *added]
        return ["sbatch", *map(str, (*self.flags, *ours))]

    def make_output_folders(self, umask: int) -> None:
        """Make the folders of its output files, without which an older Slurm fails silently."""
        for pattern in output_patterns(self.directives):
            if "%" not in (folder := os.path.dirname(pattern)):
                path = os.path.join(self.given["chdir"], folder)
                with suppress(OSError):
                    os.makedirs(path, 0o777 & ~umask, exist_ok=True)

    def supervised(self, deck: DeckFolder, token: str, jobs: Sequence[Record]) -> str:
        """Return the batch script that supervises these jobs, which are one or an array's tasks."""
        tasks = task_ids(jobs)
        names = [f"{task}={job.id}" for task, job in zip(tasks, jobs, strict=False)]
        stem = shlex.quote(script.output_path(deck, token, None).removesuffix(".out"))
        ours = stem + ('_"$SLURM_ARRAY_TASK_ID".out' if tasks else ".out")
        body = script.batch_script(deck, self._config, token, names or [str(jobs[0].id)])
        shebang, _, rest = body.partition("\n")
        header = self._lines[1 : header_length(self._lines)]
        return "\n".join([shebang, *header, f"exec {OUTPUT}>&1 {ERROR}>&2 >>{ours} 2>&1", rest])


def task_ids(jobs: Sequence[Record]) -> list[int]:
    """List the ids that these jobs have in their script's array, if they are of one."""
    scripts = (job.spec.script for job in jobs)
    return [each.task.task_id for each in scripts if each and each.task]


def _superseded(chosen: Mapping[str, Any]) -> set[str]:
    """List the options that must go, as sbatch would refuse them beside what replaces them."""
    dropped = set(_NEVER_SENT)
    if "gpus" in chosen or "gpu_type" in chosen:
        dropped.update(GPU_FLAGS, () if chosen.get("gpus", 1) else _PER_GPU)
    if "memory" in chosen:
        dropped.update(MEMORY_FLAGS)
    if "cpus" in chosen:
        dropped.add("cpus-per-gpu")
    return dropped


def _defaults(config: SlurmConfig, directives: Directives, dropped: set[str]) -> list[Flag]:
    """List the target's options for what the script leaves open."""
    named = {
        "partition": config.partition,
        "account": config.account,
        "qos": config.qos,
        "constraint": config.constraint,
        "time": for_sbatch(config.time),
    }
    flags = [Flag(name, str(value)) for name, value in named.items() if value]
    taken = dropped | {flag.name for flag in directives.flags}
    for group in (MEMORY_FLAGS, GPU_FLAGS, ("requeue", "no-requeue")):
        taken |= set(group) if taken.intersection(group) else set()
    return [flag for flag in (*flags, *read_all(config.sbatch)) if flag.name not in taken]


def _overrides(
    chosen: Mapping[str, Any], spec: Spec, directives: Directives, config: SlurmConfig
) -> list[Flag]:
    named = {
        "nodes": chosen.get("nodes"),
        "partition": chosen.get("partition"),
        "cpus-per-task": chosen.get("cpus"),
        "mem": "memory" in chosen and f"{math.ceil(chosen['memory'] / 2**20)}M",
        "time": for_sbatch(chosen.get("time")),
    }
    if "gpus" in chosen or "gpu_type" in chosen:
        options, gres = spec.options, request.other_resources(directives)
        kind = (options.gpu_type or "").strip("*") or request.gpu_kind(directives)
        count = (options.gpus or 0) * (options.nodes if config.gres == "gpus" else 1)
        gpus = f"{kind}:{count}" if kind else str(count)
        if count and config.gres == "gres":
            gres.append(f"gpu:{gpus}")
        elif count and config.gres != "none":
            named[config.gres] = gpus
        named["gres"] = ",".join(gres)
    return [Flag(name, str(value)) for name, value in named.items() if value]


def _without(directives: Directives, dropped: set[str]) -> list[str]:
    """Return the script's lines without these options. Each line keeps its number."""
    lines = directives.text.split("\n")
    for number in {flag.line for flag in directives.lines if flag.name in dropped}:
        kept = [f for f in directives.lines if f.line == number and f.name not in dropped]
        lines[number - 1] = directive(kept)
    return lines
