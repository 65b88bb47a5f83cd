"""What can be known of a Slurm job when it is queued."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping

from gpudeck.backends.protocol.backend import HUB_INPUTS
from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.commands import LAUNCH, which
from gpudeck.engine.jobs.options import JobOptions
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.settings.slurm import SlurmConfig, slurm_config
from gpudeck.engine.store.queries import FOR_SLURM
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.intake import Intake
from gpudeck.engine.targets.slurm.client import SlurmError, call, client_variables, for_submitting
from gpudeck.engine.targets.slurm.script import resources

_LOCAL_ONLY = {
    "lock": "Chain the jobs with --after-any.",
    "gpu_ids": "Slurm chooses the GPUs; --gpu-type names their GRES type.",
}


def check_for_slurm(intake: Intake, spec: Spec, wants_gpu: bool) -> Spec:
    options, environment = spec.options, intake.submitter.environment
    target = options.target or "slurm"
    config = intake.once(("target", target), lambda: slurm_config(intake.settings.targets, target))
    if options.gpus is None:
        wanted = options.gpu_memory or options.gpu_type or wants_gpu
        options = options.replace(gpus=int(bool(wanted)))
    intake.once(
        ("slurm", options.lock, options.gpu_ids), lambda: _check_options(options, environment)
    )
    if options.gpu_memory:
        intake.warn("Slurm gives whole GPUs, so --gpu-memory only flags a job that uses more.")
    asked = "sbatch", *resources(options, config)
    if any(word.startswith(("-M", "--cluster=", "--clusters")) for word in asked):
        raise UserError("A deck follows one cluster, so --clusters cannot be used.", key="sbatch")
    if warning := intake.once(asked, lambda: ask_slurm(options, config, environment)):
        intake.warn(warning)
    if config.prefetch and spec.backend is not None:
        if inputs := intake.memo.pop(HUB_INPUTS, None):
            _prefetch(spec, inputs, intake.environment(options))
        if "HF_HUB_OFFLINE" not in options.variables() and not spec.params.get("push_to_hub"):
            options = options.replace(env=(*options.env, "HF_HUB_OFFLINE=1"))
    return spec._replace(options=options)


def _check_options(options: JobOptions, environment: Mapping[str, str]) -> None:
    for name, advice in _LOCAL_ONLY.items():
        if getattr(options, name):
            raise UserError(
                f"--{name.replace('_', '-')} does not work on Slurm. {advice}", key=name
            )
    if which("sbatch", "/", environment) is None:
        raise UserError(
            "There is no sbatch on the PATH, so this is no Slurm cluster.", key="target"
        )


def ask_slurm(
    options: JobOptions, config: SlurmConfig, environment: Mapping[str, str]
) -> str | None:
    """Raise Slurm's own refusal. If Slurm cannot be asked, return a warning."""
    command = ["sbatch", *resources(options, config), "--test-only"]
    try:
        call(command, for_submitting(environment), script="#!/bin/sh\ntrue\n", timeout=5)
    except SlurmError as error:
        if error.unreachable or "Submit" in str(error):  # a limit on queued jobs, which will pass
            return f"Slurm cannot take the job yet ({error}). It will be sent when it can."
        if "node configuration is not available" in str(error):  # also said while nodes are down
            return f"Slurm says: {error}. The job fails if no node could ever run it."
        raise UserError(f"Slurm refuses the job: {error}", key="target") from None
    return None


def _prefetch(spec: Spec, inputs: list[object], environment: Mapping[str, str]) -> None:
    """In the job's own Python and environment, so that it fills the cache that the job reads."""
    assert spec.python
    command = [spec.python, LAUNCH, "--prefetch", spec.kind, json.dumps(inputs)]
    if subprocess.call(command, cwd="/", env=environment, stdin=subprocess.DEVNULL, stdout=2):
        raise UserError("The job's Hub inputs could not be downloaded, so it was not queued.")


def adopt_cluster(store: Transaction, environment: Mapping[str, str]) -> bool:
    """Have the daemon ask the Slurm that we would. False if its jobs are on another."""
    ours, current = client_variables(environment), store.fact("slurm_variables")
    if current is None or not store.any(FOR_SLURM):
        store.set_fact("slurm_variables", ours)
        return True
    return all(ours.get(name) == current.get(name) for name in ("SLURM_CONF", "SLURM_CONF_SERVER"))
