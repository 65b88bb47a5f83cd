"""Joins a job that runs on this machine with a command of the user's."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.common.errors import UserError
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.joining import Visit, visit
from gpudeck.engine.targets.job_source import FoundJob


def attach(job: FoundJob, command: Sequence[str]) -> Visit:
    """Return how to run a command with the job's folder, variables and GPUs."""
    if job.host and job.managed:
        raise UserError(f"{job.name} runs on {job.host}. Log in there.")
    token = job.record.attempt.token  # for a job that was started by hand, its root's identity
    everyone = list(filter(None, map(processes.read_process, processes.all_pids())))
    if root := processes.find_by_identity(token):
        found = [root, *processes.descendants([root.pid], everyone)]
    else:
        found = [process for process in everyone if processes.token_of(process.pid) == token]
    if not found:
        raise UserError(f"{job.name} has no process now: it is starting or ending.")
    return visit([process.pid for process in found], command, {})
