"""Finds the jobs that a command's words and filters name."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import FILTERS, Arguments
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job, JobRow


def chosen_jobs(deck: Deck, arguments: Arguments) -> list[JobRow]:
    """Return the jobs that the arguments name. Naming none is an error, and never means all."""
    if not (arguments.words or arguments.pick(FILTERS)):
        raise UserError(
            f"Name the jobs, or pass --state or --group. See `gpudeck {arguments.name} --help`."
        )
    return deck.chosen(*arguments.words, **arguments.pick(FILTERS))


def one_job(deck: Deck, arguments: Arguments) -> Job:
    """Return the job that the arguments name, which must be exactly one."""
    if not (arguments.words or arguments.pick(FILTERS)):
        raise UserError("Name a job, by its id or its name. `gpudeck ls` lists them.")
    rows = chosen_jobs(deck, arguments)
    if len(rows) != 1:
        refs = ", ".join(row.ref for row in rows[:8]) + (", …" if len(rows) > 8 else "")
        raise UserError(f"That names jobs {refs}. Name one." if rows else "No job matches.")
    return deck.job(rows[0])
