"""Holds what the commands that change existing jobs have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gpudeck.common.units import plural
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command
from gpudeck.console.cli.job_selection import chosen_jobs
from gpudeck.console.cli.output import open_deck, print_json_list, say
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job, JobRow

Action = Callable[[Deck, list[JobRow]], Sequence[Job | JobRow]]


def act_on_jobs(
    action: Action,
    verb: str,
    arguments: Arguments,
    choose: Callable[[Deck, Arguments], list[JobRow]] = chosen_jobs,
) -> int:
    """Apply an action to the jobs that the arguments name, and report those that it changed."""
    deck = open_deck()
    deck.catch_up()
    rows = choose(deck, arguments)
    jobs = action(deck, rows) if rows else []
    if arguments.flags.get("json"):
        print_json_list(job.to_json() for job in jobs if isinstance(job, Job))
    else:
        say(f"{verb} {_listed(jobs)}." if jobs else "No job matches.")
    return 0


def _listed(jobs: Sequence[Job | JobRow]) -> str:
    return ", ".join(f"#{job.ref}" for job in jobs) if len(jobs) < 9 else plural(len(jobs), "job")


def action_command(
    action: Action, verb: str, summary: str, example: str, notes: str = ""
) -> Command:
    """Make a command that takes jobs and applies one action to them."""
    run = partial(act_on_jobs, action, verb)
    return Command(run, summary, "JOB…", example, (*FILTERS, JSON), notes=notes, completer="job")
