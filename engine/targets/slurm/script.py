"""Turns a job into sbatch's options and a batch script."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpudeck.engine.batch_scripts.flags import Flag, last_values
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm.client import for_submitting
from gpudeck.engine.targets.slurm.paths import slurm_folder
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.user_options import GPU_VARIABLES, merged

COMMENT = "gpudeck:"
DECLINED_NOTE = "gpudeck: nothing was run:"

BATCH_MODULE = "gpudeck.engine.targets.slurm.batch"
_IN_COMMENT = re.compile(rf"{COMMENT}(\w+)$")
_IN_OUTPUT = re.compile(r"/slurm/([0-9a-f]{16})(?:_[^/]+)?\.out$")


def resources(
    options: JobOptions, config: SlurmConfig, environment: Mapping[str, str] = {}
) -> list[str]:
    """Return the options that ask for a job's resources, which srun takes too.

    Jobs for which these are equal can share an array.
    """
    return list(map(str, merged(options, config, environment)))


def sbatch_command(
    deck: DeckFolder, asked: Sequence[Flag], name: str, token: str, tasks: int
) -> list[str]:
    """Return the sbatch command for a job, or for an array of `tasks` jobs.

    What is `asked` wins over our defaults. What would undo the rest was refused at the start.
    """
    output = output_path(deck, token, "%a" if tasks > 1 else None, pattern=True)
    given = last_values(asked)
    defaults = [Flag("job-name", name), Flag("comment", COMMENT + token)]
    defaults += [] if "no-requeue" in given else [Flag("requeue", None)]
    command = [
        "sbatch",
        *(str(flag) for flag in defaults if flag.name not in given),
        *map(str, asked),
        "--parsable",
        f"--chdir={slurm_folder(deck)}",
        f"--output={output}",
        f"--error={output}",
        "--open-mode=append",
    ]
    return [*command, f"--array=0-{tasks - 1}"] if tasks > 1 else command


def sbatch_environment(environment: Mapping[str, str], asked: Sequence[Flag]) -> dict[str, str]:
    """Return the submitter's variables, without any request for GPUs that was overruled."""
    given = last_values(asked)
    overruled = [variable for variable, name in GPU_VARIABLES.items() if name not in given]
    return {k: v for k, v in for_submitting(environment).items() if k not in overruled}


def batch_script(
    deck: DeckFolder,
    config: SlurmConfig,
    token: str,
    jobs: Sequence[object],
    module: str = BATCH_MODULE,
) -> str:
    """Return the script that runs the set-up lines and then the supervisor.

    No text of the job's is in it: the supervisor reads that from the job's folder.
    """
    entry = module_command(module, deck.path, token, *map(str, jobs))
    lines = ["#!/bin/bash", "trap : USR1 USR2", *setup_lines(config), f"exec {shlex.join(entry)}"]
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
    """Return the end of what a job's batch script, and Slurm about it, have written.

    Each requeue adds to one file, so a started job gets only what has come since its start.
    """
    if not (remote := record.remote):
        return ""
    path = output_path(deck, remote.token, remote.task)
    if record.state not in STARTED:
        return _end_of(path)
    folder = AttemptFolder.latest(deck, record)
    output = _end_of(path, read_json(folder.file("output_start")) or 0)
    return output + "".join(f"{line}\n" for line in notices(folder))


def mark_output(deck: DeckFolder, record: Record) -> None:
    """Note where the part of the batch output begins that is about the job's new attempt."""
    assert record.remote is not None
    with suppress(OSError):
        size = os.path.getsize(output_path(deck, record.remote.token, record.remote.task))
        if size:
            AttemptFolder.latest(deck, record).write("output_start", size)


def notices(folder: AttemptFolder) -> list[str]:
    """List what Slurm has said of a user's script in its error file, which others may share."""
    path, number, *start = read_json(folder.file("error_file")) or ("", "")
    ours = re.compile(rf"(?:slurmstepd\S*:|\[\S+\]) error: .*(?:JOB |Job |StepId=){number}\b.*")
    return ours.findall(_end_of(path, *start)) if os.path.isfile(path) else []


def _end_of(path: str, start: int = 0) -> str:
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(start, os.fstat(file.fileno()).st_size - (64 << 10)))
        return file.read().decode(errors="surrogateescape")
    return ""
