"""Completes a job's usage from its cluster's accounts, where srun hid its tasks from us."""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress

from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.tally import Tally
from gpudeck.engine.targets.job_source import FoundJob
from gpudeck.engine.targets.table import target_named

_BETWEEN_QUESTIONS = 60.0


class Accounts:
    """Asks about each job until the cluster has answered, and keeps that in the job's result."""

    def __init__(self) -> None:
        self._asked: dict[str, float] = {}

    def complete(self, jobs: Iterable[FoundJob]) -> None:
        now, wanted, target = time.monotonic(), dict[str, tuple[AttemptFolder, Status]](), None
        for deck, record, _ in (job for job in jobs if job.managed and job.record.ended_at):
            name = record.attempt.remote_id if record.attempts else None
            if name and self._asked.get(name, now - _BETWEEN_QUESTIONS) <= now - _BETWEEN_QUESTIONS:
                folder = AttemptFolder.latest(deck, record)
                if (result := folder.result()) and result.tally.partial:
                    wanted[name], self._asked[name] = (folder, result), now
                    target = target_named(record.spec.options.target)
        for name, account in target.accounted(list(wanted)).items() if target else ():
            folder, result = wanted[name]
            if _covers(account.tally, result.tally):
                cpu_seconds = account.tally.cpu_seconds
                tally = result.tally._replace(cpu_seconds=cpu_seconds, partial=False)
                result = result._replace(tally=tally, peak_memory=account.peak_memory)
                with suppress(OSError):
                    folder.write("result", result.to_json())


def _covers(account: Tally, own: Tally) -> bool:
    """Say whether an account is of this attempt alone, which packed points' is not."""
    return account.cpu_seconds > 0 and abs(account.seconds - own.seconds) < 30 + own.seconds / 10
