"""Passes a job's stacks from its supervisor to whoever asks, through the attempt's folder."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.model.stack import Stack

REQUEST = "stacks"  # the supervisor withdraws it once it has answered
ANSWER = "stacks"
AT_STALL = "stacks-at-stall"


def write_stacks(folder: AttemptFolder, name: str, stacks: Sequence[Stack]) -> None:
    """Write the stacks. On a full disk there is then no file, and never an earlier one."""
    with suppress(OSError):
        os.unlink(folder.file(name))
    with suppress(OSError):
        folder.write(name, [stack.to_json() for stack in stacks])


def read_stacks(folder: AttemptFolder, name: str) -> list[Stack] | None:
    data = read_json(folder.file(name))
    return None if data is None else [Stack.from_json(stack) for stack in data]
