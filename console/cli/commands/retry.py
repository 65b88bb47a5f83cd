"""`gpudeck retry`: queue ended jobs again."""

from __future__ import annotations

from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_actions import act_on_jobs
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job, JobRow


def retry(arguments: Arguments) -> int:
    def action(deck: Deck, rows: list[JobRow]) -> list[Job]:
        typed = {word.removeprefix("#") for word in arguments.words}
        jobs = [row.ref if row.ref in typed else row for row in rows]  # an id may be a replaced job
        return deck.retry(jobs, fresh=arguments.flags.get("fresh", False))

    return act_on_jobs(action, "Queued again:", arguments)


COMMAND = Command(
    retry,
    "Queue ended jobs again",
    "JOB…",
    "gpudeck retry --state failed",
    (Flag("fresh", "Capture the code and the environment again"), *FILTERS, JSON),
    completer="job",
)
