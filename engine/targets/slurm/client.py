"""Runs Slurm's commands."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping, Sequence

from gpudeck.engine.home import allocation_id
from gpudeck.engine.targets.slurm import error_words

TIMEOUT = 120.0
# They would hide our jobs.
_FILTERS = ("SQUEUE_", "SINFO_", "SCANCEL_", "SACCT_", "SCONTROL_", "SLURM_CLUSTERS")
# What a user sets for sbatch and srun to read, and which says nothing of an allocation.
_INPUTS = ("SLURM_CLUSTERS", "SLURM_HINT", "SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_TIME_FORMAT")
_SHIELD = ("/bin/sh", "-c", 'trap "" HUP INT QUIT USR1 USR2 TERM; exec "$@"', "sh")


class SlurmError(Exception):
    """Holds Slurm's message. With `unreachable`, the command may or may not have taken effect."""

    def __init__(self, message: str, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.unreachable = unreachable

    @property
    def final(self) -> bool:
        """Whether the same request is known to fail again."""
        return not self.unreachable and error_words.is_final(str(self))


def client_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which Slurm's commands are found, and find the cluster."""
    names = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
    return {name: environment[name] for name in names if name in environment}


def for_submitting(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that describe our own allocation or GPUs."""
    kept = {*client_variables(environment), *_INPUTS}
    allocation = ("SLURM_", "SLURMD_", "SRUN_") if allocation_id(environment) else ()
    unwanted = (*allocation, "CUDA_VISIBLE_DEVICES", "GPUDECK_SIMULATE")
    return {k: v for k, v in environment.items() if k in kept or not k.startswith(unwanted)}


def call(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    script: str = "",
    umask: int = -1,
    lock: int | None = None,
    timeout: float = TIMEOUT,
    cwd: str = "/",
    shielded: bool = False,
) -> str:
    """Run one of Slurm's commands, and return its output or raise a `SlurmError`.

    `lock` stays held until the command ends, even if we are killed. Inside a job, Slurm signals
    our commands along with the job's, and a `shielded` one outlives that.
    """
    variables = dict(environment)
    if command[0] != "sbatch":  # which hands its variables on to the job
        variables = {k: v for k, v in variables.items() if not k.startswith(_FILTERS)}
        variables["SLURM_TIME_FORMAT"] = "%s"
        variables["SLURM_BITSTR_LEN"] = "0"  # or a long list of an array's tasks is cut short
    try:
        done = subprocess.run(
            [*_SHIELD, *command] if shielded else command,
            input=script,
            capture_output=True,
            errors="surrogateescape",
            cwd=cwd if os.access(cwd, os.X_OK) else "/",
            env=variables,
            umask=umask,
            pass_fds=() if lock is None else (lock,),
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer", unreachable=True) from None
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        problem = "it is not on the PATH" if missing else error.strerror
        raise SlurmError(f"cannot run {command[0]}: {problem}", unreachable=not missing) from None
    # scancel can exit with 0 after failing to reach the controller.
    unreachable = error_words.is_unreachable(done.stderr)
    if done.returncode or (unreachable and command[0] == "scancel"):
        lines = (re.sub(r"^\w+: (error|fatal): ", "", line) for line in done.stderr.splitlines())
        message = "; ".join(filter(None, map(str.strip, lines))) or f"{command[0]} failed"
        raise SlurmError(message[-1000:], unreachable=unreachable or done.returncode < 0)
    return done.stdout
