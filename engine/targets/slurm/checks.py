"""Checks a Slurm job when it is queued."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator, Mapping

from gpudeck.backends.protocol.backend import HUB_INPUTS
from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.commands import which
from gpudeck.engine.jobs.record import Spec, is_local
from gpudeck.engine.model.finding import Verdict
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.time_limits import is_bare_number, minutes_or_seconds
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.settings.targets import SlurmConfig, target_config
from gpudeck.engine.store.queries import FOR_CLUSTER
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.base import SubmitContext
from gpudeck.engine.targets.slurm.client import SlurmError, call, client_variables
from gpudeck.engine.targets.slurm.error_words import is_from_controller
from gpudeck.engine.targets.slurm.identity import cluster_name
from gpudeck.engine.targets.slurm.packing.request import for_pack, refuse_unpackable
from gpudeck.engine.targets.slurm.script import resources, sbatch_environment
from gpudeck.engine.targets.slurm.user_options import gpus_asked, merged, refuse_conflicts

_LOCAL_ONLY = {
    "lock": "Chain the jobs with --after-any.",
    "gpu_ids": "Slurm chooses the GPUs; --gpu-type names their GRES type.",
}


class SlurmChecker:
    """The `Checker` of jobs for Slurm, which asks Slurm once for each set of resources."""

    def __init__(self, context: SubmitContext) -> None:
        self._context = context
        self._cluster: str | None = None

    def shares_our_programs(self, options: JobOptions) -> bool:
        """Say no for a target with set-up lines, which may bring programs that we lack."""
        return not self._config(options).setup

    def check(self, spec: Spec, wants_gpu: bool) -> Spec:
        context, options, config = self._context, spec.options, self._config(spec.options)
        environment = context.submitter.environment
        if options.pack and spec.script:
            raise UserError("A batch script asks for an allocation of its own. Leave out --pack.")
        _check_limit(context.settings, options)
        if not spec.script:
            refuse_conflicts(options, config, environment, waits=bool(spec.needs))
        if options.gpus is None:
            count = gpus_asked(options, config, environment)
            wanted = options.gpu_memory or options.gpu_type or wants_gpu
            options = options.replace(gpus=int(bool(wanted)) if count is None else count)
        context.once(
            ("slurm", options.lock, options.gpu_ids), lambda: _check_options(options, environment)
        )
        if options.gpu_memory:
            context.warn("Slurm gives whole GPUs, so --gpu-memory only flags a job that uses more.")
        if options.pack:
            refuse_unpackable(options, config, merged(options, config, environment))
        asked = "sbatch", options.pack, *resources(options, config, environment)
        if spec.script:
            from gpudeck.engine.targets.slurm.script_checks import check_script

            check_script(spec, config, context)
        elif warning := context.once(asked, lambda: ask_slurm(options, config, environment)):
            context.warn(warning)
        self._cluster = context.once(
            "cluster", lambda: cluster_name(context.store.deck, environment)
        )
        if config.prefetch and spec.backend is not None:
            if inputs := context.memo.pop(HUB_INPUTS, None):
                _prefetch(spec, inputs, context.environment(options))
            if "HF_HUB_OFFLINE" not in options.variables() and not spec.params.get("push_to_hub"):
                options = options.replace(env=(*options.env, "HF_HUB_OFFLINE=1"))
        return spec._replace(options=options, visible=None)

    def gpu_memory(self, spec: Spec) -> int | None:
        """Return what the user asked for, as Slurm does not tell the size of its GPUs."""
        return spec.options.gpu_memory

    def admit(self, store: Transaction) -> None:
        if not adopt_cluster(store, self._context.submitter.environment):
            raise UserError("This deck has jobs on another cluster. Use another GPUDECK_HOME.")
        if self._cluster is not None:
            store.share(self._cluster)

    def _config(self, options: JobOptions) -> SlurmConfig:
        name, targets = options.target or "slurm", self._context.settings.targets
        config: SlurmConfig = self._context.once(
            ("target", name), lambda: target_config(targets, name)
        )
        return config


def try_targets(settings: Settings) -> Iterator[Verdict]:
    """Ask Slurm whether it would take a job for each target in the settings."""
    named = dict.fromkeys((settings.target, *settings.targets))
    names = [name for name in named if not is_local(name)]
    if names and not which("sbatch", "/", os.environ):
        yield "fault", "there is no sbatch on the PATH", "Load your site's Slurm module."
        return
    for name in names:
        config = target_config(settings.targets, name)
        if warning := ask_slurm(JobOptions(gpus=1), config, os.environ):
            yield "fault", f"target '{name}': {warning}", "See `scontrol ping`."
        else:
            yield "ok", f"Slurm would take a job for target '{name}'", None


def _check_limit(settings: Settings, options: JobOptions) -> None:
    written = settings.targets.get(options.target or "", {}).get("time")
    if options.time is None and is_bare_number(written):
        problem = f"The `time` of target '{options.target}' in the settings is ambiguous"
        raise UserError(f"{problem}: {minutes_or_seconds(written)}", key="target")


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
    """Try a job with `sbatch --test-only`. Raise a refusal, or return a warning if unsure."""
    asked = merged(options, config, environment)
    asked = for_pack(asked, options, options.pack) if options.pack else asked
    command, variables = ["sbatch", *map(str, asked)], sbatch_environment(environment, asked)
    try:
        script, cwd = "#!/bin/sh\ntrue\n", options.cwd or "/"
        call([*command, "--test-only"], variables, script=script, timeout=5, cwd=cwd)
    except SlurmError as error:
        # What sbatch itself finds wrong is the job's fault, whatever the words.
        if error.unreachable or (is_from_controller(str(error)) and not error.final):
            return f"Slurm cannot take the job yet ({error}). It will be sent when it can."
        if "node configuration is not available" in str(error):  # also said while nodes are down
            return f"Slurm says: {error}. The job fails if no node could ever run it."
        raise UserError(f"Slurm refuses the job: {error}", key="target") from None
    return None


def _prefetch(spec: Spec, inputs: list[object], environment: Mapping[str, str]) -> None:
    """Download a job's Hub inputs in its own Python and environment, and so into its cache."""
    assert spec.python
    command = [spec.python, LAUNCHER, "--prefetch", spec.kind, json.dumps(inputs)]
    if subprocess.call(command, cwd="/", env=environment, stdin=subprocess.DEVNULL, stdout=2):
        raise UserError("The job's Hub inputs could not be downloaded, so it was not queued.")


def adopt_cluster(store: Transaction, environment: Mapping[str, str]) -> bool:
    """Point the daemon at this environment's Slurm. Return False if it has jobs on another."""
    ours, current = client_variables(environment), store.fact("slurm_variables")
    if current is None or not store.any(FOR_CLUSTER):
        store.set_fact("slurm_variables", ours)
        return True
    return all(ours.get(name) == current.get(name) for name in ("SLURM_CONF", "SLURM_CONF_SERVER"))
