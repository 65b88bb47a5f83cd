"""The commands that change existing jobs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from gpudeck.common.errors import UserError
from gpudeck.common.options import build, integer
from gpudeck.common.units import plural
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag, flags_of
from gpudeck.console.cli.choosing import chosen_jobs
from gpudeck.console.cli.output import open_deck, print_json_list, say
from gpudeck.engine.deck import Deck
from gpudeck.engine.jobs.options import JobOptions
from gpudeck.engine.model.job import Job, JobRow

Action = Callable[[Deck, list[JobRow]], Sequence[Job | JobRow]]
_EDITABLE = flags_of(JobOptions)


def _act(action: Action, verb: str, arguments: Arguments) -> int:
    deck = open_deck()
    deck.catch_up()
    rows = chosen_jobs(deck, arguments)
    jobs = action(deck, rows) if rows else []
    if arguments.flags.get("json"):
        print_json_list(job.to_json() for job in jobs if isinstance(job, Job))
    else:
        say(f"{verb} {_listed(jobs)}." if jobs else "No job matches.")
    return 0


def _listed(jobs: Sequence[Job | JobRow]) -> str:
    return ", ".join(f"#{job.ref}" for job in jobs) if len(jobs) < 9 else plural(len(jobs), "job")


def rm(arguments: Arguments) -> int:
    action = Deck.remove if arguments.flags.get("json") else Deck.remove_rows
    return _act(action, "Removed", arguments)


def retry(arguments: Arguments) -> int:
    def action(deck: Deck, rows: list[JobRow]) -> list[Job]:
        typed = {word.removeprefix("#") for word in arguments.words}
        jobs = [row.ref if row.ref in typed else row for row in rows]  # an id may be a replaced job
        return deck.retry(jobs, fresh=arguments.flags.get("fresh", False))

    return _act(action, "Queued again:", arguments)


def priority(arguments: Arguments) -> int:
    try:
        value = integer("".join(arguments.words[:1]))
    except ValueError as error:
        raise UserError(f"The priority comes first, and {error}.") from None
    rest = arguments._replace(words=arguments.words[1:])
    return _act(lambda deck, jobs: deck.set_priority(value, jobs), f"Priority {value} for", rest)


def edit(arguments: Arguments) -> int:
    changes = arguments.pick(_EDITABLE)
    # With no job named, --group picks the jobs, as it does for other commands.
    if arguments.words:
        arguments.flags.pop("group", None)
    else:
        changes.pop("group", None)
    changes = {
        name: None if value in ("none", ["none"]) else value for name, value in changes.items()
    }
    if variables := changes.get("env"):
        changes["env"] = build(JobOptions, {"env": variables}).variables()
    if not changes:
        raise UserError("Say what to change, like: gpudeck edit 12 --gpus 2")
    return _act(lambda deck, jobs: deck.edit(jobs, **changes), "Changed", arguments)


def _simple(action: Action, verb: str, summary: str, example: str, notes: str = "") -> Command:
    run = partial(_act, action, verb)
    return Command(run, summary, "JOB…", example, (*FILTERS, JSON), notes=notes)


COMMANDS = {
    "cancel": _simple(
        Deck.cancel,
        "Cancelling",
        "End jobs",
        "gpudeck cancel 12 'sft-*'",
        "Every process of a running job gets SIGTERM, and SIGKILL after the grace period.",
    ),
    "hold": _simple(Deck.hold, "Held", "Keep waiting jobs back", "gpudeck hold --group tldr"),
    "release": _simple(Deck.release, "Released", "Let held jobs go", "gpudeck release 3-7"),
    "pause": _simple(
        Deck.pause,
        "Paused",
        "Stop running jobs in place",
        "gpudeck pause 12",
        "They keep their GPUs.",
    ),
    "resume": _simple(Deck.resume, "Resumed", "Let paused jobs go on", "gpudeck resume 12"),
    "rm": Command(
        rm,
        "Forget ended jobs and their logs",
        "JOB…",
        "gpudeck rm --state cancelled",
        (*FILTERS, JSON),
        notes="Their outputs stay.",
    ),
    "retry": Command(
        retry,
        "Queue ended jobs again",
        "JOB…",
        "gpudeck retry --state failed",
        (Flag("fresh", "Capture the code and the environment again"), *FILTERS, JSON),
    ),
    "priority": Command(
        priority, "Set the priority of jobs", "N JOB…", "gpudeck priority 10 soup", (*FILTERS, JSON)
    ),
    "edit": Command(
        edit,
        "Change jobs that are not running",
        "JOB…",
        "gpudeck edit 12 --gpus 2 --time none",
        (FILTERS[1], JSON),
        {"Job options": _EDITABLE},
        notes="The value `none` resets an option. With no job named, --group picks the jobs.",
    ),
}
