"""`gpudeck plot`: draw runs' curves to a file."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.common.units import plural
from gpudeck.console.cli.arguments import FILTERS, Arguments, Command, Flag
from gpudeck.console.cli.output import open_deck, say

_FLAGS = (
    Flag("output", "The figure's file, ending in .png, .svg or .pdf", "FILE", short="o"),
    Flag("metric", "What to draw, in a panel each; default: what ranks the runs", "M", repeat=True),
    Flag("over", "Draw the mean and deviation over this parameter, such as seed", "PARAM"),
    Flag("log", "Use a log scale"),
    Flag("title", "Put this above the figure", "TEXT"),
    Flag("all", "Include jobs that a later submit replaced"),
    *FILTERS,
)


def plot(arguments: Arguments) -> int:
    if not (arguments.words or arguments.pick(FILTERS)):
        raise UserError("Name the jobs, or pass --group. See `gpudeck plot --help`.")
    if "output" not in arguments.flags:
        raise UserError("Name the figure's file, like --output loss.pdf.")
    lines = open_deck().plot(*arguments.words, **arguments.pick(_FLAGS))
    runs = len({job for line in lines for job in line.jobs})
    say(
        f"Wrote {arguments.flags['output']}: {plural(len(lines), 'line')} of {plural(runs, 'run')}."
    )
    return 0


COMMAND = Command(
    plot,
    "Draw runs' curves as PNG, SVG or PDF",
    "JOB…",
    "gpudeck plot 'sft-*' --metric eval_loss --over seed --output loss.pdf",
    _FLAGS,
    completer="job",
)
