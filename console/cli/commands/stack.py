"""`gpudeck stack`: show where a job's Python processes are."""

from __future__ import annotations

from gpudeck.common.options import at_least
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_selection import one_job
from gpudeck.console.cli.output import open_deck, print_json, printable, say, styled
from gpudeck.engine.model.stack import StackGroup, grouped
from gpudeck.engine.model.state import STARTED


def stack(arguments: Arguments) -> int:
    deck = open_deck()
    job, attempt = one_job(deck, arguments), arguments.flags.get("attempt")
    stacks = deck.stack(job, attempt)
    if job.state not in STARTED or attempt not in (None, job.attempt):
        say(f"These are the stacks with which attempt {attempt or job.attempt} stalled.")
    if arguments.flags.get("json"):
        print_json([each.to_json() for each in stacks])
    else:
        print("\n\n".join(map(_text, grouped(stacks))))
    return 0


def _text(group: StackGroup) -> str:
    first = group.stacks[0]
    odd = styled("  <- apart from the other ranks", "red") if group.odd else ""
    lines = [f"{styled(group.who, 'bold')} ({printable(group.where)}){odd}"]
    own = first.own_frames
    for frame in first.frames:
        text = printable(f"{frame.short_file}:{frame.line} in {frame.function}")
        lines.append(f"> {text}" if frame in own else styled(f"  {text}", "dim"))
    return "\n".join([*lines, f"  {printable(first.problem)}"] if first.problem else lines)


COMMAND = Command(
    stack,
    "Show the Python stacks of a job's processes, with equal ones grouped",
    "JOB",
    "gpudeck stack 12",
    (Flag("attempt", "An earlier attempt that stalled", "N", parse=at_least(1)), *FILTERS, JSON),
    notes="The innermost call comes first, and `>` marks your own code. The job is not disturbed.",
    completer="job",
)
