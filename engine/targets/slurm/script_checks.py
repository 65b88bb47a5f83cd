"""Asks sbatch about a user's batch script when it is queued."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.base import SubmitContext
from gpudeck.engine.targets.slurm.client import SlurmError, call, for_submitting
from gpudeck.engine.targets.slurm.error_words import is_from_controller
from gpudeck.engine.targets.slurm.user_script import UserScript

_PATIENCE = 10.0
_PBS_ARRAY = re.compile(r"(?m)^#PBS\s+-[tJ]\b")


def refusal(text: str, folder: str, environment: Mapping[str, str]) -> str | None:
    """Return what sbatch has against a script, if it says that it would refuse it."""
    try:
        variables = for_submitting(environment)
        call(["sbatch", "--test-only"], variables, script=text, cwd=folder, timeout=_PATIENCE)
    except SlurmError as error:
        return None if _may_pass(error) else f"Slurm refuses the job: {error}"
    return None


def check_script(spec: Spec, config: SlurmConfig, context: SubmitContext) -> None:
    """Raise if sbatch would refuse the job, asking it once for all the tasks of an array."""
    assert spec.script
    same = spec.options.replace(name=None, env=(), output=None).given()
    key = "sbatch", spec.script.path, repr(same), bool(spec.needs)
    context.once(key, lambda: _check(spec, UserScript(spec, context.submitter, config), context))


def _check(spec: Spec, script: UserScript, context: SubmitContext) -> None:
    directives = script.directives
    if "clusters" in directives:
        raise directives.error("clusters", "cannot be used, as a deck follows one cluster.")
    if spec.needs and "?" in directives.get("dependency"):
        raise directives.error("dependency", "has a `?`, so Slurm cannot also wait for --after.")
    if _PBS_ARRAY.search(directives.text) and "array" not in directives:
        raise UserError(f"Write the array of {directives.path} as #SBATCH --array.", key="command")
    if "wait" in directives:
        context.warn(f"{directives.path}: --wait is left out. To wait, pass --follow.")
    command = ["sbatch", *map(str, script.flags), "--test-only"]
    try:
        call(command, script.environment, script=script.text, cwd=script.folder, timeout=_PATIENCE)
    except SlurmError as error:
        if _may_pass(error):
            context.warn(f"Slurm cannot take the job yet ({error}). It will be sent when it can.")
        elif "node configuration is not available" in str(error) and _nodes_are_out(script):
            context.warn(f"Slurm says: {error}. The job fails if no node could ever run it.")
        else:
            raise UserError(f"Slurm refuses {directives.path}: {error}", key="command") from None


def _may_pass(error: SlurmError) -> bool:
    """What sbatch itself finds wrong is the script's fault, whatever the words."""
    return error.unreachable or (is_from_controller(str(error)) and not error.final)


def _nodes_are_out(script: UserScript) -> bool:
    """Say whether a node is down or drained: a trial then fails even where sbatch would not."""
    with suppress(SlurmError):
        listing = ["sinfo", "--noheader", "--list-reasons"]
        return bool(call(listing, script.environment, timeout=_PATIENCE).strip())
    return True
