"""Finds the jobs that a command's words and filters name."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import FILTERS, Arguments
from gpudeck.console.cli.output import say
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.arrays import array_of, folded, leading_task
from gpudeck.engine.model.job import Job, JobRow


def chosen_jobs(deck: Deck, arguments: Arguments) -> list[JobRow]:
    """Return the jobs that the arguments name. Naming none is an error, and never means all."""
    if not (arguments.words or arguments.pick(FILTERS)):
        raise UserError(
            f"Name the jobs, or pass --state or --group. See `gpudeck {arguments.name} --help`."
        )
    return deck.chosen(*arguments.words, **arguments.pick(FILTERS))


def one_job(deck: Deck, arguments: Arguments) -> Job:
    """Return the job or the whole array that the arguments name."""
    rows = _one_or_array(deck, arguments)
    return deck.job((len(rows) > 1 and array_of(rows[0])) or rows[0])


def one_row(deck: Deck, arguments: Arguments) -> JobRow:
    """Return the job that the arguments name. Of an array, take one task, and say which."""
    row = leading_task(rows := _one_or_array(deck, arguments))
    if len(rows) > 1:
        say(f"{array_of(row)} has {len(rows):,} tasks. This is {row.ref}.")
    return row


def _one_or_array(deck: Deck, arguments: Arguments) -> list[JobRow]:
    if not (arguments.words or arguments.pick(FILTERS)):
        raise UserError("Name a job, by its id or its name. `gpudeck ls` lists them.")
    rows = chosen_jobs(deck, arguments)
    if len(folded(rows)) != 1:
        refs = ", ".join(row.ref for row in rows[:8]) + (", …" if len(rows) > 8 else "")
        raise UserError(f"That names jobs {refs}. Name one." if rows else "No job matches.")
    return rows
