"""`gpudeck priority`: set the priority of jobs."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.common.options import integer
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command
from gpudeck.console.cli.job_actions import act_on_jobs


def priority(arguments: Arguments) -> int:
    try:
        value = integer("".join(arguments.words[:1]))
    except ValueError as error:
        raise UserError(f"The priority comes first, and {error}.") from None
    rest = arguments._replace(words=arguments.words[1:])
    return act_on_jobs(
        lambda deck, jobs: deck.set_priority(value, jobs), f"Priority {value} for", rest
    )


COMMAND = Command(
    priority,
    "Set the priority of jobs",
    "N JOB…",
    "gpudeck priority 10 soup",
    (*FILTERS, JSON),
    completer="job",
)
