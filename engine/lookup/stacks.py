"""Gets a job's stacks: from its supervisor, from what that saved, or by looking for itself."""

from __future__ import annotations

import time

from gpudeck.common.errors import UserError
from gpudeck.common.options import at_least
from gpudeck.engine.jobs import api_values, stack_files
from gpudeck.engine.jobs.folder import NUDGE, AttemptFolder, JobFolder
from gpudeck.engine.model.stack import Stack
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes.processes import find_by_identity
from gpudeck.engine.targets.job_source import FoundJob
from gpudeck.engine.targets.table import target_named

PATIENCE = 70.0  # longer than the supervisor waits for other nodes


def job_stacks(found: FoundJob, attempt: int | None) -> list[Stack]:
    """Return the stacks of a running attempt, or those with which an ended one stalled."""
    record, job = found.record, JobFolder(found.deck, found.record.id)
    attempt = api_values.optional("attempt", at_least(1), attempt)
    name, latest = found.name, len(record.attempts)
    if attempt and attempt > latest:
        raise UserError(f"{name} has no attempt {attempt}; it has had {latest}.")
    is_live = record.state in STARTED and attempt in (None, latest)
    if is_live and not found.managed:
        stacks = target_named(record.spec.options.target).stacks(found)
    elif is_live:
        stacks = _ask_supervisor(job.attempt(latest), name)
    else:
        stacks = _saved(job, attempt or latest, name, record.state if not attempt else None)
    if not stacks:
        raise UserError(f"{name} has no Python process, and only those have stacks to show.")
    if not any(stack.frames for stack in stacks):
        pid, problem = stacks[0].pid, stacks[0].problem
        raise UserError(f"Cannot read the stacks of {name} (pid {pid}). {problem}")
    return stacks


def _ask_supervisor(folder: AttemptFolder, name: str) -> list[Stack]:
    try:
        folder.request(stack_files.REQUEST)
    except OSError as error:
        raise UserError(f"Cannot ask for the stacks in {folder.path}: {error.strerror}.") from None
    if supervisor := find_by_identity(folder.claimant()):  # one elsewhere notices within a second
        supervisor.send(NUDGE)
    deadline = time.monotonic() + PATIENCE
    while stack_files.REQUEST in folder.requests():
        if folder.result():
            if (saved := stack_files.read_stacks(folder, stack_files.AT_STALL)) is None:
                raise UserError(f"{name} ended before its stacks could be read.")
            return saved
        if time.monotonic() > deadline:
            raise UserError(
                f"The supervisor of {name} did not answer. Its node may be down, or the job may "
                "have been started by gpudeck 0.1.0."
            )
        time.sleep(0.05)
    if (stacks := stack_files.read_stacks(folder, stack_files.ANSWER)) is None:
        raise UserError(f"The stacks could not be written in {folder.path}. Is its disk full?")
    return stacks


def _saved(job: JobFolder, attempt: int, name: str, state: str | None) -> list[Stack]:
    if (stacks := stack_files.read_stacks(job.attempt(attempt), stack_files.AT_STALL)) is None:
        what = f"{name} is {state}" if state else f"Attempt {attempt} of {name} has ended"
        raise UserError(f"{what}. Only a job that runs, or that stalled, has stacks.")
    return stacks
