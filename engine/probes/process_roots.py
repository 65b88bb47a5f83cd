"""Finds the command that a person started, from any process of its tree.

The root is the highest ancestor that was launched together with the process. Shells at a prompt,
tmux, sshd, cron and Jupyter all give what they start a process group of its own, which marks the
edge. Editors do not, so an ancestor must also be the kind of program that runs consist of.
"""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Container, Iterator
from itertools import pairwise

from gpudeck.engine.probes import processes
from gpudeck.engine.probes.processes import Process

_SHELL = re.compile(r"(ba|da|z|k|c|tc|fi|a|mk)?sh")
# These put their workers in groups of their own, and still belong to the run.
_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|accelerate|deepspeed(\.launcher\.launch)?"
    r"|mpirun|mpiexec(\.hydra)?|orterun|prterun|hydra_pmi_proxy|horovodrun|composer|tune"
)
_PART_OF_RUNS = re.compile(
    r"python[\d.]*t?|uv|pixi|(micro)?mamba|make|timeout|time|xargs|flock|nsys|ncu|raylet"
    r"|starter(-suid)?"  # Apptainer's
)


def is_own(pid: int) -> bool:
    """Say whether a process is this user's. For root, other users' are still not."""
    return processes.uid_of(pid) == os.getuid()


def lineage(process: Process) -> Iterator[Process]:
    """Yield a process and then its ancestors, for as long as they have the same user."""
    user = processes.uid_of(process.pid)
    found: Process | None = process
    while found and processes.uid_of(found.pid) == user:
        yield found
        found = processes.read_process(found.parent) if found.parent > 1 else None


def root_of(process: Process, known: Container[str] = ()) -> Process | None:
    """Return the root of a process's tree, or None if it belongs to a job of any deck.

    An ancestor whose identity is `known` stays the root that it was once taken for.
    """
    line = list(lineage(process))
    if processes.token_of(process.pid) or any(processes.is_gpudecks_own(p.pid) for p in line):
        return None
    if before := next((each for each in line if each.identity in known), None):
        return before
    ourselves = processes.read_process(os.getpid())
    above_us = {each.pid for each in lineage(ourselves)} if ourselves else set()
    for place, (child, parent) in enumerate(pairwise(line)):
        if parent.pid in above_us or _launched_apart(child, parent) or _is_host(parent, child):
            return child
        # A script's `&` belongs to it only if that script is itself what was launched.
        typed = place + 2 == len(line) or _launched_apart(parent, line[place + 2])
        if not typed and _newly_ignores(child, parent, signal.SIGINT):
            return child
    return line[-1] if line else None


def _is_host(parent: Process, child: Process) -> bool:
    """Say whether the parent is a program with a life of its own, such as an editor."""
    program = os.path.basename(processes.program_of(parent.pid))
    if any(kind.fullmatch(program) for kind in (_SHELL, _LAUNCHER, _PART_OF_RUNS)):
        return "ipykernel_launcher" in processes.command_of(child.pid)
    return program != os.path.basename(processes.program_of(child.pid))


def _launched_apart(child: Process, parent: Process) -> bool:
    """Say whether the parent only started the child, as a prompt or `nohup` does."""
    words = processes.command_of(parent.pid)
    if _SHELL.fullmatch(parent.name) and all(word.startswith("-") for word in words[1:]):
        return True  # it runs no script
    if _group(child) != _group(parent):
        return not any(_LAUNCHER.fullmatch(os.path.basename(word)) for word in words[:4])
    return _newly_ignores(child, parent, signal.SIGHUP)


def _newly_ignores(child: Process, parent: Process, number: int) -> bool:
    """Say whether a shell started the child with a signal ignored, as `nohup` and `&` do."""
    by_a_shell = _SHELL.fullmatch(os.path.basename(processes.program_of(parent.pid)))
    ignored = processes.ignores(child.pid, number) and not processes.ignores(parent.pid, number)
    return bool(by_a_shell) and ignored


def _group(process: Process) -> int | None:
    try:
        return os.getpgid(process.pid)
    except OSError:
        return None
