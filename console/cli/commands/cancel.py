"""`gpudeck cancel`: end jobs."""

from __future__ import annotations

from gpudeck.console.cli.job_actions import action_command
from gpudeck.engine.deck import Deck

COMMAND = action_command(
    Deck.cancel,
    "Cancelling",
    "End jobs",
    "gpudeck cancel 12 'sft-*'",
    "Every process of a running job gets SIGTERM, and SIGKILL after the grace period.",
)
