"""`gpudeck inspect`: read any log or run folder, without adding it to the deck."""

from __future__ import annotations

from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json
from gpudeck.console.cli.run_summary import print_lines, run_lines
from gpudeck.engine.model.options import metric_choice


def inspect(arguments: Arguments) -> int:
    path = arguments.only_word("log or run folder")
    run = open_deck().inspect(path, select=arguments.flags.get("select"))
    found = run.summary
    if arguments.flags.get("json"):
        fields = found.to_json()
        wanted = {name: fields[name] for name in ("progress", "metrics", "best", "diagnosis")}
        print_json({**wanted, "params": run.params, "provenance": run.provenance})
    else:
        facts = found.progress, found.metrics, found.best, found.diagnosis
        print_lines(iter([("Run", run.name), *run_lines(*facts, run.params, run.provenance)]))
    return 0


COMMAND = Command(
    inspect,
    "Read progress, metrics and the cause of failure from any run",
    "PATH",
    "gpudeck inspect slurm-4411.out",
    (
        Flag("select", "The metric that `best` goes by", "METRIC:min|max", parse=metric_choice),
        JSON,
    ),
    notes="PATH is a log, a run folder, or a record such as trainer_state.json.",
    completer="path",
)
