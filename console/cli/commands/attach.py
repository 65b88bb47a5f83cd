"""`gpudeck attach`: open a shell where a job runs."""

from __future__ import annotations

from gpudeck.console.cli.arguments import Arguments, Command
from gpudeck.console.cli.job_selection import one_row
from gpudeck.console.cli.output import open_deck


def attach(arguments: Arguments) -> int:
    deck, job, command = open_deck(), arguments.command[:1], arguments.command[1:]
    deck.catch_up()
    row = one_row(deck, arguments._replace(words=job))
    return deck.attach(row, command[1:] if command[:1] == ["--"] else command)


COMMAND = Command(
    attach,
    "Open a shell, or run a command, with a running job's folder, environment and GPUs",
    "JOB [-- COMMAND…]",
    "gpudeck attach slurm:4411 -- nvidia-smi",
    notes="On Slurm it is a step on the job's first node. It exits with the command's status.",
    completer="job",
    takes_command=True,
)
