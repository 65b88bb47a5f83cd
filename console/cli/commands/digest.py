"""`gpudeck digest`: sum up what the last hours produced and wasted."""

from __future__ import annotations

from gpudeck.common.units import parse_duration
from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json, styled
from gpudeck.console.cli.run_summary import print_lines


def digest(arguments: Arguments) -> int:
    deck = open_deck()
    deck.catch_up()
    found = deck.digest(arguments.flags.get("since", "12h"))
    if arguments.flags.get("json"):
        print_json(found.to_json())
        return 0
    for number, section in enumerate(found.sections()):
        print("\n" * bool(number) + styled(section.title, "cyan"))
        print_lines(iter(section.lines))
    return 0


COMMAND = Command(
    digest,
    "Sum up what ended, what was wasted, and what to request next time",
    "",
    "gpudeck digest --since 3d",
    (Flag("since", "How far to look back; default 12h", "D", parse=parse_duration), JSON),
)
