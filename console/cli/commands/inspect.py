"""`gpudeck inspect`: read any log or run folder, without adding it to the deck."""

from __future__ import annotations

from collections.abc import Mapping

from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import number, open_deck, print_json, print_table
from gpudeck.console.cli.run_summary import print_lines, run_lines
from gpudeck.engine.model.options import metric_choice
from gpudeck.engine.model.run import Origin, RunSummary


def inspect(arguments: Arguments) -> int:
    path = arguments.only_word("log or run folder")
    run = open_deck().inspect(path, select=arguments.flags.get("select"), history=False)
    found = run.summary
    if arguments.flags.get("json"):
        fields = found.to_json()
        wanted = {name: fields[name] for name in ("progress", "metrics", "best", "diagnosis")}
        if arguments.flags.get("explain"):
            wanted["origins"] = {name: each._asdict() for name, each in run.origins.items()}
        print_json({**wanted, "params": run.params, "provenance": run.provenance})
    else:
        facts = found.progress, found.metrics, found.best, found.diagnosis
        print_lines(iter([("Run", run.name), *run_lines(*facts, run.params, run.provenance)]))
        if arguments.flags.get("explain") and run.origins:
            print()
            _explain(found, run.origins)
    return 0


def _explain(found: RunSummary, origins: Mapping[str, Origin]) -> None:
    counters = found.progress._asdict() if found.progress else {}
    rows = []
    for name, origin in origins.items():
        value = found.metrics.get(name, counters.get(name))
        shown = str(value) if isinstance(value, int) else number(value)
        rows.append((name, shown, origin.place, origin.text or ""))
    print_table(("FIGURE", "VALUE", "FROM", "AS PRINTED"), rows)


COMMAND = Command(
    inspect,
    "Read progress, metrics and the cause of failure from any run",
    "PATH",
    "gpudeck inspect slurm-4411.out",
    (
        Flag("select", "The metric that `best` goes by", "METRIC:min|max", parse=metric_choice),
        Flag("explain", "Show which line, and which number in it, gave each figure"),
        JSON,
    ),
    notes="PATH is a log, a run folder, or a record such as trainer_state.json.",
    completer="path",
)
