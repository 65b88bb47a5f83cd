"""Runs a backend in the caller's own process, with no queue."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from gpudeck.backends.protocol.requirements import TRAINING
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from gpudeck.engine.jobs import commands, venvs
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.submission.backends import check_backend, require_in
from gpudeck.engine.submission.intake import absolute, output_path


def run_now(draft: Draft, settings: Settings, warn: Callable[[str], None], as_json: bool) -> int:
    """Enter the job's folder and environment, run it here, and return its exit code."""
    options = build(JobOptions, draft.options)
    cwd = absolute(options.cwd or ".", os.getcwd())
    if not os.path.isdir(cwd):
        raise UserError(f"There is no folder {cwd}.")
    venv = venvs.for_backends(options.venv, settings.venvs)
    _enter_environment(options, venv)
    resolved = JobOptions(cwd=cwd, output=options.output and output_path(options.output, cwd))
    spec = Spec(draft.kind, resolved, backend=draft.backend, python=venvs.python_of(venv))
    spec, _ = check_backend(spec, settings, lambda path: False, warn, {})
    os.environ.update(spec.options.variables(), **options.variables())  # a recipe may have some
    command = commands.argv(spec) + (["--json"] if as_json else [])
    os.chdir(cwd)
    if venv:
        command = venvs.with_activation_scripts(command, venv)
        os.execv(command[0], command)
    from gpudeck.backends.launch import main

    return main(command[2:])


def training_venv(name: str | None, settings: Settings, purpose: str) -> str | None:
    """Return the folder of the environment that would train, or raise if it lacks a package."""
    venv = venvs.for_backends(name, settings.venvs)
    require_in(venvs.python_of(venv), purpose, TRAINING)
    return venv


def _enter_environment(options: JobOptions, venv: str | None) -> None:
    os.environ.update(venvs.activated(os.environ, venv), **options.variables())
    if options.gpu_ids is not None or options.gpus == 0:
        os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(options.gpu_ids or ())
    if options.gpus is not None:
        os.environ["GPUDECK_GPUS"] = str(options.gpus)
    if not (sys.stderr.isatty() or "GPUDECK_EVENTS" in os.environ):  # a job's bars are read
        os.environ.setdefault("TQDM_DISABLE", "1")
