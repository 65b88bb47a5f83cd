"""`gpudeck hold`: keep waiting jobs from starting."""

from __future__ import annotations

from gpudeck.console.cli.job_actions import action_command
from gpudeck.engine.deck import Deck

COMMAND = action_command(Deck.hold, "Held", "Keep waiting jobs back", "gpudeck hold --group tldr")
