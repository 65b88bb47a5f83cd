"""`gpudeck du`: print the disk that each job's output takes."""

from __future__ import annotations

from gpudeck.common.units import format_size
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command
from gpudeck.console.cli.output import Cell, open_deck, print_json_list, print_table, say
from gpudeck.engine.model.disk import total_use


def du(arguments: Arguments) -> int:
    deck = open_deck()
    uses = deck.disk_use(deck.chosen(*arguments.words, **arguments.pick(FILTERS)))
    if arguments.flags.get("json"):
        print_json_list(use._asdict() for use in uses)
    elif found := sorted((u for u in uses if u.bytes is not None), key=lambda u: u.bytes or 0):
        rows: list[list[Cell]] = [[u.ref, u.name, u.size, u.output or ""] for u in found]
        total: list[Cell] = ["", ("total", "bold"), (format_size(total_use(found)), "bold"), ""]
        print_table(("ID", "NAME", "DISK", "OUTPUT"), [*rows, total])
    else:
        say("None of these jobs has an output on the disk." if uses else "No job matches.")
    return 0


COMMAND = Command(
    du,
    "Print the disk that each job's output takes",
    "[JOB…]",
    "gpudeck du --group tldr",
    (*FILTERS, JSON),
    notes="The default is all jobs, with the largest last. `gpudeck trim` deletes checkpoints.",
    completer="job",
)
