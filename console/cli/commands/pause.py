"""`gpudeck pause`: stop running jobs in place."""

from __future__ import annotations

from gpudeck.console.cli.job_actions import action_command
from gpudeck.engine.deck import Deck

COMMAND = action_command(
    Deck.pause,
    "Paused",
    "Stop running jobs in place",
    "gpudeck pause 12",
    "They keep their GPUs.",
)
