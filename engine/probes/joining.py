"""Works out how to start a command with the folder and variables that a running job has now."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpudeck.common.memory import read_counters
from gpudeck.engine.probes.processes import TOKEN_VARIABLE

ATTACHED = "GPUDECK_ATTACHED"  # tells a visitor's processes from the job's
# A visitor must not pass for the job, write its metrics, or join its group of ranks.
_THE_JOBS_ALONE = (
    *(TOKEN_VARIABLE, "GPUDECK_EVENTS", "MASTER_PORT", "PET_MASTER_PORT"),
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
)
_OF_THE_TERMINAL = ("TERM", "COLORTERM", "DISPLAY", "TMUX", "TMUX_PANE")
_SHELLS = ("sh", "bash", "dash", "zsh", "slurm_script")


class Visit(NamedTuple):
    """A command to run where a job runs."""

    command: list[str]
    cwd: str
    environment: dict[str, str]


def visit(pids: Sequence[int], command: Sequence[str], overrides: Mapping[str, str]) -> Visit:
    """Return a command, or the user's shell, as one of these processes would start it.

    The largest program stands for the job, since a script sets up only what it then starts.
    """
    variables, cwd = dict(os.environ), "."
    for pid in sorted(pids, key=_weight, reverse=True):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
            found = {name: value for name, equals, value in entries if name and equals}
            if "PATH" in found:  # a process that has renamed itself may have overwritten them
                variables, cwd = found, os.path.realpath(f"/proc/{pid}/cwd", strict=True)
                break
    for name in (*_THE_JOBS_ALONE, *_OF_THE_TERMINAL):
        variables.pop(name, None)
    variables.update({k: os.environ[k] for k in _OF_THE_TERMINAL if k in os.environ}, **overrides)
    variables.update({ATTACHED: "1", "PWD": os.path.abspath(cwd)})
    return Visit(list(command) or [os.environ.get("SHELL") or "/bin/sh"], cwd, variables)


def _weight(pid: int) -> tuple[bool, int]:
    with suppress(OSError), open(f"/proc/{pid}/comm", errors="replace") as name:
        memory = read_counters(f"/proc/{pid}/status", "VmRSS").get("VmRSS", 0)
        return name.read().strip() not in _SHELLS, memory
    return False, 0
