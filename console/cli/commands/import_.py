"""`gpudeck import`: add past runs to the deck."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import JSON, Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, print_json
from gpudeck.engine.model.options import label


def import_runs(arguments: Arguments) -> int:
    if not arguments.words:
        raise UserError("Give the logs or folders of the runs.")
    jobs = open_deck().import_runs(*arguments.words, group=arguments.flags.get("group"))
    if arguments.flags.get("json"):
        print_json([job.to_json() for job in jobs])
    else:
        print("\n".join(job.ref for job in jobs))
    return 0


COMMAND = Command(
    import_runs,
    "Add past runs to the deck as ended jobs",
    "PATH…",
    "gpudeck import runs/* --group old",
    (Flag("group", "The group to put them in", "NAME", parse=label, completer="group"), JSON),
    completer="path",
)
