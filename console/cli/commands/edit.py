"""`gpudeck edit`: change the options of jobs that are not running."""

from __future__ import annotations

from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, flags_of
from gpudeck.console.cli.job_actions import act_on_jobs
from gpudeck.engine.model.options import JobOptions

_EDITABLE = flags_of(JobOptions)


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
        raise UserError(
            "Say which option to change, like: gpudeck edit 12 --gpus 2. "
            "For another command, queue a new job."
        )
    return act_on_jobs(lambda deck, jobs: deck.edit(jobs, **changes), "Changed", arguments)


COMMAND = Command(
    edit,
    "Change jobs that are not running",
    "JOB…",
    "gpudeck edit 12 --gpus 2 --time none",
    (*FILTERS[1:], JSON),
    {"Job options": _EDITABLE},
    notes="The value `none` resets an option. With no job named, --group picks the jobs.",
    completer="job",
)
