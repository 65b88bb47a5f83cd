"""Notes that a run has ended. Only its parent learns its exit code, so its log says how."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from gpudeck.engine.model.state import State
from gpudeck.engine.probes.processes import find_by_identity
from gpudeck.engine.targets.local.by_hand.hand_list import HandRun


def state_now(run: HandRun) -> State | None:
    """Return the state of a run whose root is alive, or None if it is not."""
    root = find_by_identity(run.identity)
    return root and ("paused" if root.state == "T" else "running")


def followed(run: HandRun) -> HandRun:
    """Return the run as it is now."""
    if run.ended_at is not None:
        return run
    if state := state_now(run):
        return run if state == run.state else run._replace(state=state)
    now, logs, written = time.time(), [], run.seen_at
    for log in filter(None, (run.log, run.error_log)):
        with suppress(OSError):
            written = max(written, os.path.getmtime(log))
            logs.append(log)
    if run.cancelled:
        state = "cancelled"
    else:
        state = "failed" if any(_shows_failure(log, run.cwd) for log in logs) else "done"
    ended_at = min(now, written)  # perhaps long ago, if nobody was looking
    return run._replace(state=state, ended_at=ended_at, seen_at=now, holders={}, utilization=None)


def _shows_failure(log: str, cwd: str) -> bool:
    from gpudeck.engine.readers.summary.run_reader import RunReader

    reader = RunReader(log=log, events=None, output=None, cwd=cwd, history=None, select=None)
    reader.finish(exit_code=None, signal=None, skim=True)
    diagnosis = reader.summary.diagnosis
    return diagnosis is not None and diagnosis.cause != "diverged"
