"""`gpudeck retry`: queue ended jobs again."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_actions import act_on_jobs
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job, JobRow


def retry(arguments: Arguments) -> int:
    def action(deck: Deck, rows: list[JobRow]) -> list[Job]:
        typed = {word.removeprefix("#") for word in arguments.words}
        jobs = [row.ref if row.ref in typed else row for row in rows]  # an id may be a replaced job
        return deck.retry(jobs, fresh=fresh, same_code=same_code)

    fresh, same_code = arguments.flags.get("fresh", False), arguments.flags.get("same_code", False)
    if arguments.flags.get("stale"):
        if same_code:
            raise UserError("--stale runs the present code, and --same-code the old. Keep one.")
        return act_on_jobs(action, "Queued again:", arguments, _stale_jobs)
    return act_on_jobs(action, "Queued again:", arguments)


def _stale_jobs(deck: Deck, arguments: Arguments) -> list[JobRow]:
    return deck.stale(deck.chosen(*arguments.words, **arguments.pick(FILTERS)))


COMMAND = Command(
    retry,
    "Queue ended jobs again",
    "JOB…",
    "gpudeck retry --state failed\ngpudeck retry --stale",
    (
        Flag(
            "stale",
            "Retry the jobs whose code, config or data has changed; with no JOB, all of them",
        ),
        Flag("fresh", "Capture the code and the environment again"),
        Flag("same_code", "Keep frozen code, though it has been edited since"),
        *FILTERS,
        JSON,
    ),
    completer="job",
)
