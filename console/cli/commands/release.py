"""`gpudeck release`: let held jobs start."""

from __future__ import annotations

from gpudeck.console.cli.job_actions import action_command
from gpudeck.engine.deck import Deck

COMMAND = action_command(Deck.release, "Released", "Let held jobs go", "gpudeck release 3-7")
