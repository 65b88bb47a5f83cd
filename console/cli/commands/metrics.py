"""`gpudeck metrics`: print jobs' metric histories."""

from __future__ import annotations

import sys
from typing import Any

from gpudeck.common.compressed_list import CompressedList
from gpudeck.common.errors import UserError
from gpudeck.console.cli import output
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_selection import chosen_jobs, one_row
from gpudeck.console.cli.tables.histories import Histories
from gpudeck.engine.model.arrays import folded


def metrics(arguments: Arguments) -> int:
    deck = output.open_deck()
    named = arguments.words or arguments.pick(FILTERS)
    jobs = chosen_jobs(deck, arguments) if named else []
    if named and not jobs:
        raise UserError("No job matches.")
    if len(jobs) < 2 or (len(folded(jobs)) == 1 and not arguments.flags.get("csv")):
        jobs = [jobs[0] if len(jobs) == 1 else one_row(deck, arguments)]
    table = Histories(deck, [job.ref for job in jobs])
    if arguments.flags.get("json"):
        output.print_json_list(table)
    elif arguments.flags.get("csv"):
        table.write_csv(sys.stdout)
    elif lines := CompressedList([_text(row.get(name)) for name in table.names] for row in table):
        output.print_table(table.names, lines)
    elif len(jobs) == 1:
        output.say(f"#{jobs[0].ref} has reported no metrics.")
    else:
        output.say("None of these jobs has reported metrics.")
    return 0


def _text(value: Any) -> str:
    return value if isinstance(value, str) else output.number(value)


COMMAND = Command(
    metrics,
    "Print jobs' metric histories",
    "JOB…",
    "gpudeck metrics 12\ngpudeck metrics 'sft-*' --csv > curves.csv",
    (Flag("csv", "Print CSV; several jobs share one table, with a `job` column"), *FILTERS, JSON),
    completer="job",
)
