"""Runs a command where a job runs: on this machine, or in its allocation on a cluster."""

from __future__ import annotations

import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack

from gpudeck.common.errors import UserError
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.targets.base import Target
from gpudeck.engine.targets.job_source import FoundJob
from gpudeck.engine.targets.table import target_named


def attach(job: FoundJob, command: Sequence[str]) -> int:
    """Run a command, or a shell, on this terminal as the job would, and return its status."""
    command, cwd, environment = _target_of(job).attach(job, command)
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Ctrl-C is for the command
            restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, _ignore))
        try:
            status = subprocess.call(command, cwd=cwd, env=environment)
        except OSError as error:
            raise UserError(f"Cannot run {command[0]}: {error.strerror}.") from None
    return 128 - status if status < 0 else status


def _ignore(*_: object) -> None:
    """Do nothing. Unlike SIG_IGN, the command does not inherit this."""


def _target_of(job: FoundJob) -> Target:
    if job.record.state not in STARTED:
        raise UserError(f"{job.name} is {job.record.state}, so it runs nowhere.")
    return target_named(job.record.spec.options.target)
