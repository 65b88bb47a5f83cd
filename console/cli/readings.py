"""`gpudeck metrics`, `inspect` and `import`: what is understood of a run."""

from __future__ import annotations

import csv
import sys

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.choosing import one_job
from gpudeck.console.cli.output import csv_cell, number, open_deck, print_json, print_table, say
from gpudeck.console.cli.show import print_lines, run_lines
from gpudeck.engine.jobs.options import label, metric_choice
from gpudeck.engine.submission.past_runs import read_masked


def metrics(arguments: Arguments) -> int:
    deck = open_deck()
    job = one_job(deck, arguments)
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


def inspect(arguments: Arguments) -> int:
    patterns = open_deck().settings.patterns
    path = arguments.only_word("log or run folder")
    run = read_masked(path, select=arguments.flags.get("select"), patterns=patterns)
    found = run.summary
    if arguments.flags.get("json"):
        fields = found.to_json()
        wanted = {name: fields[name] for name in ("progress", "metrics", "best", "diagnosis")}
        print_json({**wanted, "params": run.params, "provenance": run.provenance})
    else:
        facts = found.progress, found.metrics, found.best, found.diagnosis
        print_lines(iter([("Run", run.name), *run_lines(*facts, run.params, run.provenance)]))
    return 0


def import_runs(arguments: Arguments) -> int:
    if not arguments.words:
        raise UserError("Give the logs or folders of the runs.")
    jobs = open_deck().import_runs(*arguments.words, group=arguments.flags.get("group"))
    if arguments.flags.get("json"):
        print_json([job.to_json() for job in jobs])
    else:
        print("\n".join(job.ref for job in jobs))
    return 0


COMMANDS = {
    "metrics": Command(
        metrics,
        "Print a job's metric history",
        "JOB",
        "gpudeck metrics 12 --csv",
        (Flag("csv", "Print CSV"), *FILTERS, JSON),
    ),
    "inspect": Command(
        inspect,
        "Read progress, metrics and the cause of failure from any run",
        "PATH",
        "gpudeck inspect slurm-4411.out",
        (
            Flag("select", "The metric that `best` goes by", "METRIC:min|max", parse=metric_choice),
            JSON,
        ),
        notes="PATH is a log, a run folder, or a record such as trainer_state.json.",
    ),
    "import": Command(
        import_runs,
        "Add past runs to the deck as ended jobs",
        "PATH…",
        "gpudeck import runs/* --group old",
        (Flag("group", "The group to put them in", "NAME", parse=label), JSON),
    ),
}
