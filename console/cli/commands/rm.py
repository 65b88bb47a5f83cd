"""`gpudeck rm`: forget ended jobs and their logs."""

from __future__ import annotations

from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command
from gpudeck.console.cli.job_actions import act_on_jobs
from gpudeck.engine.deck import Deck


def rm(arguments: Arguments) -> int:
    action = Deck.remove if arguments.flags.get("json") else Deck.remove_rows
    return act_on_jobs(action, "Removed", arguments)


COMMAND = Command(
    rm,
    "Forget ended jobs and their logs",
    "JOB…",
    "gpudeck rm --state cancelled",
    (*FILTERS, JSON),
    notes="Their outputs stay.",
    completer="job",
)
