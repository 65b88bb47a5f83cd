"""`gpudeck note`: write a note on a job."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command
from gpudeck.console.cli.job_actions import act_on_jobs


def note(arguments: Arguments) -> int:
    # With more words, a text without quotes could name other jobs, and replace their notes.
    if len(arguments.words) not in ((1, 2) if arguments.pick(FILTERS) else (2,)):
        raise UserError("Give a job and its note in quotes, like: gpudeck note 12 'new data'")
    *jobs, text = arguments.words
    verb = "Wrote the note of" if text.strip() else "Cleared the note of"
    return act_on_jobs(
        lambda deck, rows: deck.note(rows, text), verb, arguments._replace(words=jobs)
    )


COMMAND = Command(
    note,
    "Write a note on a job",
    "JOB TEXT",
    "gpudeck note 12 'after the data leak was mended'",
    (*FILTERS, JSON),
    notes="It replaces the job's note, and '' clears it. `ls` and `show` print it.",
    completer="job",
)
