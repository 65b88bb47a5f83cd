"""`gpudeck metrics`: print jobs' metric histories."""

from __future__ import annotations

import csv
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from gpudeck.common.compressed_list import CompressedList
from gpudeck.common.errors import UserError
from gpudeck.console.cli import output
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_selection import chosen_jobs, one_row
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.arrays import folded
from gpudeck.engine.model.job import JobRow


def metrics(arguments: Arguments) -> int:
    deck = output.open_deck()
    named = arguments.words or arguments.pick(FILTERS)
    jobs = chosen_jobs(deck, arguments) if named else []
    if named and not jobs:
        raise UserError("No job matches.")
    if len(jobs) < 2 or (len(folded(jobs)) == 1 and not arguments.flags.get("csv")):
        jobs = [jobs[0] if len(jobs) == 1 else one_row(deck, arguments)]
    table = _Histories(deck, jobs)
    if arguments.flags.get("json"):
        output.print_json_list(table)
    elif arguments.flags.get("csv"):
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(output.csv_cell, table.names))
        writer.writerows([output.csv_cell(row.get(name)) for name in table.names] for row in table)
    elif lines := CompressedList([_text(row.get(name)) for name in table.names] for row in table):
        output.print_table(table.names, lines)
    elif len(jobs) == 1:
        output.say(f"#{jobs[0].ref} has reported no metrics.")
    else:
        output.say("None of these jobs has reported metrics.")
    return 0


class _Histories:
    """Holds the rows of several jobs, compressed, as the header needs the names of them all."""

    def __init__(self, deck: Deck, jobs: Sequence[JobRow]) -> None:
        self._refs = [job.ref if job.host else job.id for job in jobs]
        self._histories = CompressedList[list[dict[str, float]]]()
        names = dict.fromkeys(["job", "step"] if len(jobs) > 1 else ["step"])
        for job in jobs:
            rows = deck.metrics(job)
            if len(jobs) > 1 and any("job" in row for row in rows):
                rows = [{"metric_job" if k == "job" else k: v for k, v in r.items()} for r in rows]
            names.update((name, None) for row in rows for name in row)
            self._histories.append(rows)
        self.names = list(names)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for ref, rows in zip(self._refs, self._histories, strict=True):
            yield from ({"job": ref, **row} for row in rows) if self._refs[1:] else rows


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
