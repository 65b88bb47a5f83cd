"""The states of a job."""

from typing import Literal, get_args

State = Literal[
    "queued",
    "held",
    "blocked",
    "running",
    "paused",
    "done",
    "failed",
    "cancelled",
    "pruned",
    "lost",
]

STATES: tuple[State, ...] = get_args(State)
WAITING: frozenset[State] = frozenset(("queued", "held", "blocked"))
STARTED: frozenset[State] = frozenset(("running", "paused"))
ENDED: frozenset[State] = frozenset(STATES) - WAITING - STARTED
NOT_SCHEDULED = "waiting for the scheduler"  # the reason of a ready job until the next pass

Outcome = State | Literal["diverged"]  # what a job's state means to the jobs that wait for it


def outcome_of(state: State, reason: str | None) -> Outcome:
    """Tell a run that diverged from one that succeeded, though both exited 0 and are `done`."""
    return "diverged" if state == "done" and (reason or "").startswith("diverged") else state
