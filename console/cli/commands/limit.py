"""`gpudeck limit`: cap how many GPUs the deck or a group holds."""

from __future__ import annotations

from gpudeck.common.options import at_least
from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json, print_table, say


def limit(arguments: Arguments) -> int:
    deck = open_deck()
    if "gpus" in arguments.flags:
        deck.limit(arguments.flags["gpus"], arguments.flags.get("group"))
    limits = deck.limits()
    if arguments.flags.get("json"):
        print_json([{"group": group, "gpus": gpus} for group, gpus in limits.items()])
    elif limits:
        rows = [(group or "(the whole deck)", str(gpus)) for group, gpus in limits.items()]
        print_table(("GROUP", "GPUS"), rows)
    else:
        say("No limits are set.")
    return 0


def parse_cap(value: object) -> int | None:
    """Parse a number of GPUs, or `none`."""
    return None if str(value).lower() == "none" else int(at_least(0)(value))


COMMAND = Command(
    limit,
    "Cap how many GPUs we hold at once, or show the caps",
    "",
    "gpudeck limit --gpus 4 --group sweep",
    (
        Flag("gpus", "The cap; none lifts it", "N|none", parse=parse_cap),
        Flag("group", "Cap one group instead of the whole deck", "NAME", completer="group"),
        JSON,
    ),
)
