"""`gpudeck metrics`: print a job's metric history."""

from __future__ import annotations

import csv
import sys

from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_selection import one_row
from gpudeck.console.cli.output import csv_cell, number, open_deck, print_json, print_table, say


def metrics(arguments: Arguments) -> int:
    deck = open_deck()
    job = one_row(deck, arguments)
    rows = deck.metrics(job)
    names = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
    if arguments.flags.get("json"):
        print_json(rows)
    elif arguments.flags.get("csv"):
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(csv_cell, names))
        writer.writerows([csv_cell(row.get(name)) for name in names] for row in rows)
    elif rows:
        print_table(names, [[number(row.get(name)) for name in names] for row in rows])
    else:
        say(f"#{job.ref} has reported no metrics.")
    return 0


COMMAND = Command(
    metrics,
    "Print a job's metric history",
    "JOB",
    "gpudeck metrics 12 --csv",
    (Flag("csv", "Print CSV"), *FILTERS, JSON),
    completer="job",
)
