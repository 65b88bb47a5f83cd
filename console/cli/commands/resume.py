"""`gpudeck resume`: let paused jobs go on."""

from __future__ import annotations

from gpudeck.console.cli.job_actions import action_command
from gpudeck.engine.deck import Deck

COMMAND = action_command(Deck.resume, "Resumed", "Let paused jobs go on", "gpudeck resume 12")
