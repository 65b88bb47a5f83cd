"""`gpudeck wait`: wait until jobs have ended."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.common.units import parse_duration
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.outcomes import report_outcomes
from gpudeck.console.cli.output import open_deck, print_json_list, say

TIMED_OUT = 124


def wait(arguments: Arguments) -> int:
    deck, filters = open_deck(), arguments.pick(FILTERS)
    jobs = deck.chosen(*arguments.words, **filters) if arguments.words or filters else None
    if "group" in filters and not deck.chosen(group=filters["group"]):
        raise UserError(f"No job is in the group '{filters['group']}'.")
    for tag in filters.get("tag", ()):
        if not (jobs or deck.chosen(tag=tag)):
            raise UserError(f"There is nothing to wait for, as no job has the tag '{tag}'.")
    scope = () if jobs is None else (jobs,)
    if held := deck.rows(*scope, state="held"):
        say(f"#{held[0].ref} is held, so this waits until it is released or cancelled.")
    try:
        code = report_outcomes(deck, deck.wait_rows(jobs, timeout=arguments.flags.get("timeout")))
    except TimeoutError as error:
        say(str(error))
        code = TIMED_OUT
    if arguments.flags.get("json"):
        print_json_list(job.to_json() for job in deck.iter_jobs(*scope))
    return code


COMMAND = Command(
    wait,
    "Wait until jobs have ended or are blocked",
    "[JOB…]",
    "gpudeck wait --group tldr --timeout 2h",
    (
        Flag("timeout", "Give up after this long", "DURATION", parse=parse_duration),
        *FILTERS,
        JSON,
    ),
    notes="The default is all jobs. It exits with 0 if all are done or pruned, 124 on a "
    "timeout, and otherwise 1.",
    completer="job",
)
