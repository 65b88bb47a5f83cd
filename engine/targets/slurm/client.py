"""Runs Slurm's commands."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping, Sequence

TIMEOUT = 120.0
_FILTERS = ("SQUEUE_", "SINFO_", "SCANCEL_", "SACCT_", "SCONTROL_")  # they would hide our jobs
# Slurm's own words. A site's filter may say anything, such as "please try again".
_UNREACHABLE = re.compile(
    r"Socket timed out|Unable to contact slurm controller|Zero Bytes were transmitted"
    r"|Connection (refused|reset|timed out)|Transport endpoint is not connected"
    r"|Resource temporarily unavailable|controller in standby mode|Protocol authentication error"
    r"|Communication (connection|shutdown) failure|Message (send|receive) failure"
)


class SlurmError(Exception):
    """Holds Slurm's message. With `unreachable`, the command may or may not have taken effect."""

    def __init__(self, message: str, *, unreachable: bool = False) -> None:
        super().__init__(message)
        self.unreachable = unreachable


def client_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables by which Slurm's commands are found, and find the cluster."""
    names = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
    return {name: environment[name] for name in names if name in environment}


def for_submitting(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that describe our own allocation or GPUs."""
    kept = client_variables(environment)
    unwanted = ("SLURM_", "SLURMD_", "CUDA_VISIBLE_DEVICES", "GPUDECK_SIMULATE")
    return {k: v for k, v in environment.items() if k in kept or not k.startswith(unwanted)}


def call(
    command: Sequence[str],
    environment: Mapping[str, str],
    *,
    script: str = "",
    umask: int = -1,
    lock: int | None = None,
    timeout: float = TIMEOUT,
) -> str:
    """Run one of Slurm's commands, and return its output or raise a `SlurmError`.

    `lock` stays held until the command ends, even if we are killed.
    """
    variables = {k: v for k, v in environment.items() if not k.startswith(_FILTERS)}
    if command[0] != "sbatch":  # which would hand it on to the job
        variables["SLURM_TIME_FORMAT"] = "%s"
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            errors="surrogateescape",
            cwd="/",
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
    unreachable = bool(_UNREACHABLE.search(done.stderr.strip().rpartition("\n")[2]))
    if done.returncode or (unreachable and command[0] == "scancel"):
        lines = (re.sub(r"^\w+: (error|fatal): ", "", line) for line in done.stderr.splitlines())
        message = "; ".join(filter(None, map(str.strip, lines))) or f"{command[0]} failed"
        raise SlurmError(message[:1000], unreachable=unreachable or done.returncode < 0)
    return done.stdout
