"""Runs a shell in an allocation. It shows among the user's other Slurm jobs."""

from __future__ import annotations

import os
import sys
from typing import NoReturn

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.settings.targets import target_config
from gpudeck.engine.targets.base import SubmitContext
from gpudeck.engine.targets.slurm.client import for_submitting
from gpudeck.engine.targets.slurm.script import resources, setup_lines

_SBATCH_ONLY = ("--requeue", "--no-requeue", "--array", "--parsable", "--kill-on-invalid-dep")


def exec_srun(context: SubmitContext, spec: Spec) -> NoReturn:
    """Replace this process with an srun of the job."""
    options = spec.options
    if spec.needs or spec.outside_parents or options.hold:
        raise UserError("A shell on Slurm cannot wait for other jobs. Run `gpudeck wait` first.")
    config = target_config(context.settings.targets, options.target or "slurm")
    script = "\n".join([*setup_lines(config), 'exec "$@"'])
    asked = [word for word in resources(options, config) if not word.startswith(_SBATCH_ONLY)]
    command = ["srun", *asked, f"--job-name={options.name}"]
    command += [f"--chdir={options.cwd}", *(["--pty"] if sys.stdin.isatty() else [])]
    command += ["/bin/bash", "-c", script, "bash", *spec.command]
    os.execvpe("srun", command, for_submitting(context.environment(options)))
