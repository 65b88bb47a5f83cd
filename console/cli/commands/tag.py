"""`gpudeck tag`: add tags to jobs, or take them off."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.job_actions import act_on_jobs

_CHANGES = (
    Flag("add", "Add this tag", "TAG,…", repeat=True, completer="tag"),
    Flag("remove", "Take this tag off", "TAG,…", repeat=True, completer="tag"),
)


def tag(arguments: Arguments) -> int:
    if not (changes := arguments.pick(_CHANGES)):
        raise UserError("Say which tags to add or remove, like: gpudeck tag 12 --add paper")
    return act_on_jobs(lambda deck, jobs: deck.tag(jobs, **changes), "Set the tags of", arguments)


COMMAND = Command(
    tag,
    "Add tags to jobs, or take them off",
    "JOB…",
    "gpudeck tag 12 14 --add paper --remove draft",
    (*_CHANGES, *FILTERS, JSON),
    notes="--tag picks the jobs that have a tag, here as in other commands.",
    completer="job",
)
