"""Runs a backend in the caller's own process, with no queue."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing

from gpudeck.backends.protocol.requirements import TRAINING
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from gpudeck.engine.jobs import commands, venvs
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.jobs.shell_environment import REAL_GPUS
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.gpu import names_gpu
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.probes.gpus import GpuProbe
from gpudeck.engine.probes.nvml_driver import has_library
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
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(_cuda_names(options.gpu_ids or ()))
    if options.gpus is not None:
        os.environ["GPUDECK_GPUS"] = str(options.gpus)
    if (options.gpus or options.gpu_ids) and has_library() and not os.getenv("GPUDECK_SIMULATE"):
        os.environ[REAL_GPUS] = "1"
    if not (sys.stderr.isatty() or "GPUDECK_EVENTS" in os.environ):  # a job's bars are read
        os.environ.setdefault("TQDM_DISABLE", "1")


def _cuda_names(ids: Sequence[str]) -> list[str]:
    """Turn the names of GPUs that `gpus` prints into CUDA's. Where it has none, they stay."""
    if not ids:
        return []
    with closing(GpuProbe(os.environ.get("GPUDECK_SIMULATE"))) as probe:
        gpus = probe.sample().gpus
    names = []
    for name in ids:
        gpu = next((gpu for gpu in gpus if names_gpu(name, gpu.label, gpu.uuid)), None)
        if gpus and (gpu is None or gpu.error):
            raise UserError(f"GPU {name} {gpu.error if gpu else 'does not exist'}.", key="gpu_ids")
        names.append((gpu and gpu.cuda_name) or name)
    return names
