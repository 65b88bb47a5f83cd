"""Remembers what Slurm has turned away for now, so that only the jobs concerned wait."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from gpudeck.engine.jobs.record import Record
from gpudeck.engine.targets.slurm.client import SlurmError
from gpudeck.engine.targets.slurm.error_words import is_full

ARRAY_LIMIT = 1000  # Slurm's default MaxArraySize is 1001


class Setbacks:
    """Holds the pauses after refusals, and the largest array that each destination takes."""

    def __init__(self) -> None:
        self._pauses: dict[Hashable, tuple[float, str]] = {}  # by job id or by destination
        self._array_limits: dict[Hashable, int] = {}

    def note(self, jobs: Sequence[Record], error: SlurmError, until: float) -> bool:
        """Note why an sbatch of these jobs failed. Return True if a final error is not theirs.

        A smaller array may pass, and a job that they wait for may just have left Slurm.
        """
        message, place = str(error), _destination(jobs[0])
        is_array = len(jobs) > 1 and not jobs[0].spec.options.pack
        if is_array and (is_full(message) or "job array specification" in message):
            self._array_limits[place] = min(self.array_limit(jobs[0]), len(jobs) // 2)
            return True
        our_parents = bool(jobs[0].remote and jobs[0].remote.parents)
        outdated = our_parents and "dependency problem" in message
        if outdated or not error.final:
            keys = [place] if is_full(message) else [job.id for job in jobs]
            self._pauses.update(dict.fromkeys(keys, (until, message)))
        return outdated

    def array_limit(self, job: Record) -> int:
        """Return the most tasks for an array of jobs like this one."""
        task = job.spec.script and job.spec.script.task  # sbatch has agreed to a script's array
        return self._array_limits.get(_destination(job), task.size if task else ARRAY_LIMIT)

    def holding_back(self, job: Record, now: float) -> str | None:
        """Return Slurm's message, if it is too soon to send this job after it."""
        pauses = filter(None, map(self._pauses.get, (job.id, _destination(job))))
        return next((message for until, message in pauses if now < until), None)

    def last_error(self, job: Record) -> str | None:
        """Return what Slurm said to this job's last sbatch, if that failed."""
        return self._pauses.get(job.id, (0, None))[1]


def _destination(job: Record) -> Hashable:
    """Return what decides a job's QoS, account and partition, to which limits belong."""
    options = job.spec.options
    return options.target, options.partition, options.sbatch, job.spec.submitter
