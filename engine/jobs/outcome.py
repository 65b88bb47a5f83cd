"""What a supervisor reports about its attempt: live in `status`, and finally in `result`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpudeck.common.units import format_duration
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.tally import Tally
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Diagnosis, RunSummary, from_fields
from gpudeck.engine.model.warning import JobWarning


class Status(NamedTuple):
    """Holds a supervisor's report on its attempt: progress, memory, and at last how it ended."""

    time: float
    summary: RunSummary = RunSummary()
    process: str | None = None  # the identity of the job's first process
    command: list[str] | None = None  # as it was run, with references filled in
    memory: int | None = None
    peak_memory: int | None = None
    peak_gpu_memory: int | None = None
    warning: str | None = None  # in a result, what sets a run that is done apart from its sweep
    warnings: tuple[JobWarning, ...] = ()
    counting: bool | None = None  # its step counter was seen to rise, so a hang would be noticed
    paused_for: float = 0.0
    utilization: int | None = None  # of its GPUs lately, in percent
    tally: Tally = Tally()
    # In a result only.
    exit_code: int | None = None
    signal: int | None = None
    # Why it was ended: "cancel", "preempt", "prune", "continue", or the cause of a failure.
    stopped: str | None = None
    lost: bool = False
    note: str | None = None  # the reason in words, where there is more to say than usual

    def seconds_left(self, record: Record, now: float) -> float | None:
        """Return the time until the run's ETA or the job's time limit, whichever is sooner."""
        progress, limit = self.summary.progress, record.spec.options.time
        # A run that is past the end of its bar is doing something whose length we do not know.
        eta = progress.eta if progress else None
        ends = [self.time + eta] if eta and self.time + eta > now else []
        if limit:
            ends.append(record.attempt.started_at + self.paused_for + limit)
        return max(0.0, min(ends) - now) if ends else None

    def with_diagnosis(self, diagnosis: Diagnosis | None) -> "Status":
        return self._replace(summary=self.summary._replace(diagnosis=diagnosis))

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "summary": self.summary.to_json(), "tally": self.tally._asdict()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Status":
        status: Status = from_fields(cls, data)
        return status._replace(
            summary=RunSummary.from_json(data["summary"]),
            tally=from_fields(Tally, data.get("tally")) or Tally(),
            warnings=tuple(JobWarning(*warning[:2]) for warning in status.warnings),
        )


def stop_diagnosis(why: str, options: JobOptions, left: str = "") -> Diagnosis | None:
    """Explain why we stopped an attempt, unless that is no failure, as a cancel is not.

    `left` names the processes that its command left running.
    """
    if why == "time_limit":
        evidence = f"Stopped at its time limit of {format_duration(options.time or 0)}."
        advice = "Raise the limit with `gpudeck edit --time`, and retry the job."
    elif why == "left_running":
        evidence = f"Its command ended, and left {left} idle in the background. That was stopped."
        from gpudeck.engine.readers.failures.advice import advice_for

        advice = advice_for(why)
    elif why == "signal":
        evidence = "Stopped because its supervisor was told to end, as at a shutdown."
        advice = "Retry the job."
    else:
        return None
    return Diagnosis(why, evidence, None, advice)
