"""Draws a job's state as a mark and a word, so that colour is never needed to tell."""

from __future__ import annotations

from collections.abc import Mapping

from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.state import State
from gpudeck.widgets.drawing.text import Line

# In the order in which they want attention.
STATE_LOOKS: dict[State, tuple[str, str]] = {
    "running": ("●", "success"),
    "paused": ("‖", "warning"),
    "queued": ("○", "primary"),
    "held": ("◇", "warning"),
    "blocked": ("⊘", "warning"),
    "failed": ("✗", "error"),
    "lost": ("?", "error"),
    "done": ("✓", "secondary"),
    "pruned": ("↓", "muted"),
    "cancelled": ("–", "muted"),
}


def badge(state: State) -> Line:
    """Draw a state as its mark and its name."""
    mark, ink = STATE_LOOKS[state]
    return [(f"{mark} {state}", ink)]


def tally(counts: Mapping[State, int]) -> list[Line]:
    """Draw the counts of jobs: `2 running`, `3 queued` and so on."""
    return [
        [(f"{counts[state]:,} {state}", ink)]
        for state, (_, ink) in STATE_LOOKS.items()
        if counts.get(state)
    ]


def job_title(job: Job | JobRow | None) -> Line:
    return [(f"#{job.ref} ", "muted"), (job.name, "")] if job else []
