"""Ends runs as a supervisor would: with SIGTERM, and with SIGKILL after the grace.

It is a process of its own, which outlives the command that asked. Its arguments are the grace in
seconds and the identities of the roots.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Iterable

from gpudeck.engine.probes import processes
from gpudeck.engine.probes.process_roots import is_own
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.supervisor.termination import Termination

_INTERVAL = 0.1


def _members(known: Iterable[Process]) -> list[Process]:
    """Return those that are still alive, wherever they hang now, and all below them."""
    everyone = list(filter(None, map(processes.read_process, processes.all_pids())))
    starts = {process.pid: process.start for process in known}
    alive = [process for process in everyone if starts.get(process.pid) == process.start]
    below = processes.descendants([process.pid for process in alive], everyone)
    found = {process.pid: process for process in (*alive, *below) if process.pid != os.getpid()}
    return [process for process in found.values() if is_own(process.pid)]


def main() -> None:
    deadline = time.monotonic() + float(sys.argv[1])
    members = _members(filter(None, map(processes.find_by_identity, sys.argv[2:])))
    termination = Termination(members, signal.SIGTERM)
    if os.fork():  # the command goes on once the first signals are sent
        return
    while members := _members(members):
        termination.advance(members)
        if time.monotonic() >= deadline:
            for process in members:
                process.send(signal.SIGKILL)
        if time.monotonic() >= deadline + 10:  # stuck in the driver, it cannot die
            break
        time.sleep(_INTERVAL)
