"""`gpudeck report`: compare runs in a table."""

from __future__ import annotations

import sys

from gpudeck.common.options import choice
from gpudeck.console.cli import output
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.tables.formats import write_report
from gpudeck.console.cli.tables.terminal import print_report
from gpudeck.engine.model.options import metric_choice

_FORMATS = ("table", "md", "latex", "csv", "json")


def run(arguments: Arguments) -> int:
    flags = arguments.flags
    form, wide = "json" if flags.get("json") else flags.get("format", "table"), flags.get("wide")
    rows = output.open_deck().report(
        *arguments.words,
        **arguments.pick(FILTERS),
        select=flags.get("select"),
        all=flags.get("all", False),
        over=flags.get("over"),
    )
    metrics = flags.get("metric", ()) if rows else ()
    if form == "json":
        output.print_json_list(row.to_json() for row in rows)
    elif not rows and form != "csv":
        output.say("There are no jobs to report on.")
    elif form == "table":
        print_report(rows.columns(brief=not wide, metrics=metrics), rows, wide=bool(wide))
    else:
        write_report(rows, form, sys.stdout, wide=bool(wide), metrics=metrics)
    return 0


COMMAND = Command(
    run,
    "Compare runs: the parameters that differ, and the results",
    "[JOB…]",
    "gpudeck report --group tldr\ngpudeck report 'sft-*' --format csv > results.csv\n"
    "gpudeck report --over seed --format latex > results.tex",
    (
        Flag(
            "format",
            "How to print it; csv and json hold every metric",
            "|".join(_FORMATS),
            parse=choice(*_FORMATS),
            completer=_FORMATS,
        ),
        Flag("select", "Rank by this metric or score", "METRIC:min|max", parse=metric_choice),
        Flag("over", "Average the runs that differ in this parameter alone, such as seed", "PARAM"),
        Flag("metric", "Show only these metrics, in this order", "M", repeat=True),
        Flag("wide", "Show every column in a table too"),
        Flag("all", "Include jobs that a later submit replaced"),
        *FILTERS,
        JSON,
    ),
    completer="job",
)
