"""`gpudeck wait`."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.common.errors import UserError
from gpudeck.common.units import parse_duration
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json_list, say
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import JobRow

TIMED_OUT = 124


def wait(arguments: Arguments) -> int:
    deck, filters = open_deck(), arguments.pick(FILTERS)
    jobs = deck.rows(*arguments.words, **filters) if arguments.words or filters else None
    if "group" in filters and not deck.rows(group=filters["group"]):
        raise UserError(f"No job is in the group '{filters['group']}'.")
    scope = () if jobs is None else (jobs,)
    if held := deck.rows(*scope, state="held"):
        say(f"#{held[0].ref} is held, so this waits until it is released or cancelled.")
    try:
        code = verdict(deck, deck.wait_rows(jobs, timeout=arguments.flags.get("timeout")))
    except TimeoutError as error:
        say(str(error))
        code = TIMED_OUT
    if arguments.flags.get("json"):
        print_json_list(job.to_json() for job in deck.iter_jobs(*scope))
    return code


def verdict(deck: Deck, rows: Sequence[JobRow]) -> int:
    """Say which jobs did not succeed, and return the exit code."""
    bad = [row for row in rows if row.state not in ("done", "pruned")]
    successors = deck.successors(row.id for row in bad[-10:] if not row.host)
    for row in bad[-10:]:
        newer = None if row.host else successors.get(row.id)
        note = f". #{newer} has replaced it; `gpudeck rm {row.id}` forgets it." if newer else ""
        say(f"#{row.ref} {row.name}: {row.state}{f', {row.reason}' if row.reason else ''}{note}")
    if len(bad) > 10:
        say(f"{len(bad) - 10} earlier jobs did not succeed either.")
    return int(bool(bad))


COMMANDS = {
    "wait": Command(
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
    ),
}
