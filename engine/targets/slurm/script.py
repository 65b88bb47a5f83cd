"""Turns a job into sbatch's options and a batch script."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from gpudeck.common.words import split
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm.paths import slurm_folder
from gpudeck.engine.targets.slurm.queries import SlurmJob

COMMENT = "gpudeck:"
DECLINED_NOTE = "gpudeck: nothing was run:"

BATCH_MODULE = "gpudeck.engine.targets.slurm.batch"
SIGNAL_SLACK = 60  # Slurm may send its warning this much early
_IN_COMMENT = re.compile(rf"{COMMENT}(\w+)$")
_IN_OUTPUT = re.compile(r"/slurm/([0-9a-f]{16})(?:_[^/]+)?\.out$")


def resources(options: JobOptions, config: SlurmConfig) -> list[str]:
    """Return the options that ask for a job's resources, which srun takes too.

    Jobs for which these are equal can share an array.
    """
    limit, count = options.time or config.time, options.gpus or 0
    kind = f"{options.gpu_type.strip('*')}:" if options.gpu_type else ""
    named = {
        "nodes": options.nodes,
        "ntasks-per-node": 1,
        "partition": options.partition or config.partition,
        "account": config.account,
        "qos": config.qos,
        "constraint": config.constraint,
        "cpus-per-task": options.cpus,
        "mem": options.memory and f"{math.ceil(options.memory / 2**20)}M",
        "time": limit and math.ceil(limit / 60),
    }
    if count and config.gres != "none":
        count *= options.nodes if config.gres == "gpus" else 1
        named[config.gres] = f"{'gpu:' if config.gres == 'gres' else ''}{kind}{count}"
    extra = [word for text in (*config.sbatch, *options.sbatch) for word in _words(text)]
    return [*(f"--{name}={value}" for name, value in named.items() if value), *extra]


def sbatch_command(
    deck: DeckFolder, options: JobOptions, config: SlurmConfig, name: str, token: str, tasks: int
) -> list[str]:
    """Return the sbatch command for a job, or for an array of `tasks` jobs.

    Our options come last, so that no extra one can take away what we rely on.
    """
    output = output_path(deck, token, "%a" if tasks > 1 else None, pattern=True)
    command = [
        "sbatch",
        f"--job-name={name}",
        "--export=ALL",
        *resources(options, config),
        "--parsable",
        f"--comment={COMMENT}{token}",
        f"--chdir={slurm_folder(deck)}",
        f"--output={output}",
        f"--error={output}",
        "--open-mode=append",
        "--requeue",
    ]
    limit = options.time or config.time
    if limit is None or limit > 2 * (config.warning + SIGNAL_SLACK):
        command.append(f"--signal=B:USR1@{min(65535, math.ceil(config.warning))}")
    return [*command, f"--array=0-{tasks - 1}"] if tasks > 1 else command


def batch_script(deck: DeckFolder, config: SlurmConfig, token: str, jobs: Sequence[int]) -> str:
    """Return the script that runs the set-up lines and then the supervisor.

    No text of the job's is in it: the supervisor reads that from the job's folder.
    """
    entry = module_command(BATCH_MODULE, deck.path, token, *map(str, jobs))
    lines = ["#!/bin/bash", "trap '' USR1", *setup_lines(config), f"exec {shlex.join(entry)}"]
    return "\n".join([*lines, ""])


def setup_lines(config: SlurmConfig) -> list[str]:
    """Return the target's `setup` lines, after what they need in order to run."""
    profile = "type module >/dev/null 2>&1 || { [ ! -r /etc/profile ] || . /etc/profile; }"
    modules = [profile] if any("module " in line for line in config.setup) else []
    return [*modules, "set -e", *config.setup]


def output_path(deck: DeckFolder, token: str, task: object, *, pattern: bool = False) -> str:
    """Return the file to which Slurm, the set-up lines and the supervisor itself write."""
    folder = slurm_folder(deck).replace("%", "%%") if pattern else slurm_folder(deck)
    return f"{folder}/{token}{'' if task is None else f'_{task}'}.out"


def token_of(job: SlurmJob) -> str | None:
    """Return the token of a job that some deck submitted, or None for any other job.

    It is in the comment, unless the user has one of their own, and in the output's name.
    """
    found = _IN_COMMENT.search(job.comment) or _IN_OUTPUT.search(job.output)
    return found[1] if found else None


def batch_output(deck: DeckFolder, record: Record) -> str:
    """Return the end of what a job's batch script has written."""
    if remote := record.remote:
        with suppress(OSError), open(output_path(deck, remote.token, remote.task), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - (64 << 10)))
            return file.read().decode(errors="surrogateescape")
    return ""


def _words(option: str) -> list[str]:
    return split(option if option.startswith("-") else f"--{option}", key="sbatch")
