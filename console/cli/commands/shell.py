"""`gpudeck shell`: run a command on this terminal once its GPUs are free."""

from __future__ import annotations

import os

from gpudeck.console.cli.arguments import Arguments, Command
from gpudeck.console.cli.output import open_deck
from gpudeck.console.cli.queuing import JOB_FLAGS

_NOT_FOR_A_SHELL = (
    "retries",
    "preemptible",
    "resume_args",
    "stall_timeout",
    "hang_timeout",
    "nodes",
    "continuations",
    "pack",
    "over",
)
_FLAGS = [flag for flag in JOB_FLAGS if flag.name not in _NOT_FOR_A_SHELL]


def shell(arguments: Arguments) -> int:
    command = arguments.command or [os.environ.get("SHELL") or "/bin/sh"]
    return open_deck().shell(command, **{"name": "shell", **arguments.pick(_FLAGS)})


COMMAND = Command(
    shell,
    "Wait for GPUs, then run a shell or a debugger on this terminal",
    "[-- COMMAND…]",
    "gpudeck shell --gpus 1 --time 2h",
    more_flags={"Job options": _FLAGS},
    notes="It shows as a job, frees its GPUs on exit, and exits with the command's status.",
    takes_command=True,
)
