"""Decides why a run failed, from its errors and how it ended."""

from __future__ import annotations

import signal as signals
from typing import NamedTuple

from gpudeck.engine.readers.failures.causes import Weight
from gpudeck.engine.readers.failures.log_errors import Finding
from gpudeck.engine.readers.metrics.source_metrics import Line

# A diverged run is past saving, whichever of these then ended it.
_AFTER_DIVERGENCE = ("exception", "cuda_error", "nccl", "signal", "time_limit", "preempted")


class Ending(NamedTuple):
    """How a run ended. With neither a code nor a signal, that is not known."""

    exit_code: int | None = None
    signal: int | None = None
    oom_killed: bool = False


def why_it_failed(
    ending: Ending,
    *,
    reported: tuple[str, str] | None,
    found: Finding | None,
    divergence: Line | None,
) -> tuple[str, Line] | None:
    """Return the cause and its evidence, or None if nothing shows a failure.

    `reported` is the job's own error event, and `found` the root error in its log.
    """
    diverged = ("diverged", divergence) if divergence else None
    if ending.exit_code == 0 and not ending.signal:
        return diverged
    if reported:
        cause, message = reported
        return cause, Line(message, found.line.offset if found and found.cause == cause else None)
    failure = _from_evidence(ending, found)
    return diverged if diverged and (not failure or failure[0] in _AFTER_DIVERGENCE) else failure


def _from_evidence(ending: Ending, found: Finding | None) -> tuple[str, Line] | None:
    weight = found.weight if found else 0
    number = ending.signal or _signal_behind(ending.exit_code)
    # The kernel's counter covers the whole cgroup, so an error of the job's own still stands.
    explained = weight >= (Weight.RESOURCE if number == signals.SIGKILL else Weight.ERROR)
    if ending.oom_killed and not explained:
        return "host_oom", Line("The kernel's out-of-memory killer ended a process.")
    # An abort follows the program's own error; any other signal came from outside or a crash.
    if number and (
        weight < Weight.FOLLOW_ON or (ending.signal == signals.SIGKILL and weight == Weight.ERROR)
    ):
        return "signal", Line(f"Ended by {_signal_name(number)}.")
    failed = ending.exit_code is not None or ending.signal is not None
    if found and (failed or weight != Weight.HINT or found.cause == "signal"):
        return found.cause, found.line
    if ending.exit_code == 127:
        return "missing_file", Line("Exit code 127: a command was not found.")
    return None


def _signal_behind(exit_code: int | None) -> int | None:
    """Return the signal that ended a shell's command. The shell exits with 128 plus its number."""
    return exit_code - 128 if exit_code and 128 < exit_code < 160 else None


def _signal_name(number: int) -> str:
    try:
        return signals.Signals(number).name
    except ValueError:
        return f"signal {number}"
