"""Asks sbatch about a user's batch script when it is queued."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.batch_scripts.arrays import array_text
from gpudeck.engine.batch_scripts.file_names import output_patterns
from gpudeck.engine.jobs.commands import which
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.base import SubmitContext
from gpudeck.engine.targets.slurm.client import SlurmError, call, for_submitting
from gpudeck.engine.targets.slurm.user_script import UserScript

_PATIENCE = 10.0
_PBS_ARRAY = re.compile(r"(?m)^#PBS\s+-[tJ]\b")


def has_slurm(environment: Mapping[str, str]) -> bool:
    """Say whether there is an sbatch that is set up for a cluster, which may be down just now."""
    if which("sbatch", "/", environment) is None:
        return False
    try:
        call(["sbatch", "--version"], environment, timeout=_PATIENCE)
    except SlurmError as error:
        return "configuration source" not in str(error)
    return True


def refusal(text: str, folder: str, environment: Mapping[str, str]) -> str | None:
    """Return what sbatch has against a script, if it says that it would refuse it."""
    try:
        variables = for_submitting(environment)
        call(["sbatch", "--test-only"], variables, script=text, cwd=folder, timeout=_PATIENCE)
    except SlurmError as error:
        return f"Slurm refuses the job: {error}" if error.final else None
    return None


def check_script(spec: Spec, config: SlurmConfig, context: SubmitContext) -> None:
    """Raise if sbatch would refuse the job, asking it once for all the tasks of an array."""
    assert spec.script
    task = spec.script.task
    same = spec.options.replace(name=None, env=(), output=None).given()
    key = "sbatch", spec.script.path, repr(same), task and task[1:6], bool(spec.needs)
    context.once(key, lambda: _check(spec, UserScript(spec, context.submitter, config), context))


def _check(spec: Spec, script: UserScript, context: SubmitContext) -> None:
    assert spec.script
    directives, task = script.directives, spec.script.task
    if "clusters" in directives:
        raise directives.error("clusters", "cannot be used, as a deck follows one cluster.")
    if spec.needs and "?" in directives.get("dependency"):
        raise directives.error("dependency", "has a `?`, so Slurm cannot also wait for --after.")
    if _PBS_ARRAY.search(directives.text) and "array" not in directives:
        raise UserError(f"Write the array of {directives.path} as #SBATCH --array.", key="command")
    if "wait" in directives:
        context.warn(f"{directives.path}: --wait is left out. To wait, pass --follow.")
    command = ["sbatch", *script.options, "--test-only"]
    if task and "array" not in directives:  # the script has changed since the job was first queued
        command.append(f"--array={array_text([task.task_id], None)}")
    try:
        call(command, script.environment, script=script.text, cwd=script.folder, timeout=_PATIENCE)
    except SlurmError as error:
        if not error.final:
            context.warn(f"Slurm cannot take the job yet ({error}). It will be sent when it can.")
        elif "node configuration is not available" in str(error) and _nodes_are_out(script):
            context.warn(f"Slurm says: {error}. The job fails if no node could ever run it.")
        else:
            raise UserError(f"Slurm refuses {directives.path}: {error}", key="command") from None


def _nodes_are_out(script: UserScript) -> bool:
    """Say whether a node is down or drained: a trial then fails even where sbatch would not."""
    with suppress(SlurmError):
        listing = ["sinfo", "--noheader", "--list-reasons"]
        return bool(call(listing, script.environment, timeout=_PATIENCE).strip())
    return True


def make_output_folders(script: UserScript, cwd: str, umask: int) -> None:
    """Make the folders of a script's output files, without which an older Slurm fails silently."""
    for pattern in output_patterns(script.directives):
        if "%" not in (folder := os.path.dirname(pattern)):
            with suppress(OSError):
                os.makedirs(os.path.join(cwd, folder), 0o777 & ~umask, exist_ok=True)
