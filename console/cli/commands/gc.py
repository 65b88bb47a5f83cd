"""`gpudeck gc`: free the logs and snapshots of old jobs."""

from __future__ import annotations

from gpudeck.common.units import format_size, parse_duration, plural
from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json, say

USUAL_AGE = 30 * 86400.0


def gc(arguments: Arguments) -> int:
    dry_run = arguments.flags.get("dry_run", False)
    age = arguments.flags.get("older_than", USUAL_AGE)
    freed = open_deck().collect_garbage(age, dry_run=dry_run)
    if arguments.flags.get("json"):
        print_json(freed._asdict())
    else:
        what = f"{plural(freed.logs, 'log')} and {plural(freed.snapshots, 'snapshot')}"
        print(f"{'Would free' if dry_run else 'Freed'} {format_size(freed.bytes)}: {what}.")
        if not (freed.logs or freed.snapshots or "older_than" in arguments.flags):
            say("Those of the last 30 days stay, unless you give --older-than.")
    return 0


def parse_age(value: object) -> float:
    """Parse a duration that has a unit.

    Elsewhere a bare number is seconds, but `--older-than 7` would then free nearly everything.
    """
    seconds = parse_duration(value)
    if seconds and str(value).strip().isdecimal():
        raise ValueError(f"add a unit, like {value}d or {value}h")
    return seconds


COMMAND = Command(
    gc,
    "Free the logs and snapshots of old jobs",
    "",
    "gpudeck gc --older-than 7d",
    (
        Flag(
            "older_than",
            "Only jobs that ended this long ago; default 30d",
            "DURATION",
            parse=parse_age,
        ),
        Flag("dry_run", "Only say what would go"),
        JSON,
    ),
    notes="The jobs keep their results, metrics and outputs.",
)
