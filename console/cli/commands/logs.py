"""`gpudeck logs`: print or follow a job's log."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.common.options import at_least
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.following import follow_log, write_to_stdout
from gpudeck.console.cli.job_selection import one_row
from gpudeck.console.cli.output import open_deck, print_json, say


def logs(arguments: Arguments) -> int:
    deck, flags = open_deck(), arguments.flags
    job = one_row(deck, arguments)
    number, lines = flags.get("attempt"), flags.get("lines")
    if number is not None and number > job.attempt:
        raise UserError(f"#{job.ref} has had no attempt {number}; its latest is {job.attempt}.")
    if flags.get("follow") and flags.get("json"):
        raise UserError("--json prints the log so far. Leave out --follow.")
    blocked = job.state == "blocked"
    if flags.get("follow") and number in (None, job.attempt) and not blocked:
        follow_log(deck, job, lines)
        return 0
    chunks: list[bytes] = []
    log = deck.log(job, number or job.attempt or None)
    if log is None:
        more = (
            f" ({job.reason})." if blocked else "." if job.ended_at else ". --follow waits for it."
        )
        say(f"#{job.ref} has not started: it is {job.state}{more}")
    elif not (job.managed or log.exists()):
        where = f"there is no {log.path}" if log.path else "its output goes to no file"
        say(f"#{job.ref} has no log: {where}.")
    elif job.ended_at and not log.exists():
        say(f"#{job.ref} has no log: it wrote none, or `gpudeck gc` has freed it.")
    else:
        write = chunks.append if flags.get("json") else write_to_stdout
        log.follow(write, lines).copy(final=True)
    if flags.get("json"):
        text = b"".join(chunks).decode(errors="replace")
        path = log.path if log else None
        print_json({"id": job.id, "attempt": number or job.attempt, "log": path, "text": text})
    return 0


COMMAND = Command(
    logs,
    "Print a job's log",
    "JOB",
    "gpudeck logs -f -n 20 sft",
    (
        Flag("follow", "Wait for the job to start, and follow it until it ends", short="f"),
        Flag(
            "lines",
            "Only the last N lines",
            "N",
            short="n",
            aliases=("tail",),
            parse=at_least(0),
        ),
        Flag("attempt", "An earlier attempt's log", "N", parse=at_least(1)),
        *FILTERS,
        JSON,
    ),
    completer="job",
)
