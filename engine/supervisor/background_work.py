"""Judges the processes that are still running when a job's command has succeeded."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from gpudeck.engine.probes.processes import TICKS, Process, bytes_moved, command_of, descendants
from gpudeck.engine.probes.programs import FILTERS, SHELLS, is_helper

IDLE_CPU = 0.05  # of one core
_IDLE_BYTES = 100_000  # a second
_STARTERS = (*SHELLS, "uv", "conda")  # these do nothing but run other programs
_DISMISSED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)  # how a program ends its own workers


class BackgroundWork:
    """Follows what a command such as `nohup python train.py &` has left behind."""

    def __init__(self) -> None:
        self.working: list[Process] = []  # those that are to be waited for
        self._names: dict[int, str] = {}  # of every process that was once among them, by pid
        self._last_helpers: set[int] = set()  # the pids of the helpers, at the last look
        self._since = time.monotonic()  # when they were last found to be at work
        self._used: dict[int, tuple[int, int]] = {}  # CPU ticks and bytes, at the last look
        self._ticks = self._bytes = 0  # since they were last found to be at work

    @property
    def names(self) -> str:
        return ", ".join(sorted({process.name for process in self.working}))

    def look(self, members: Sequence[Process]) -> None:
        """Sort the processes into work and helpers, and count what the work has used."""
        helpers = self._helpers(members)
        self.working = [process for process in members if process.pid not in helpers]
        for process in members:
            if process.pid in helpers or process.name in FILTERS:
                self._names.pop(process.pid, None)
            else:
                self._names[process.pid] = process.name
        used = {process.pid: (process.ticks, bytes_moved(process.pid)) for process in self.working}
        for pid, (ticks, count) in used.items():
            before = self._used.get(pid, (ticks, count))
            self._ticks += ticks - before[0]
            self._bytes += count - before[1]
        self._used = used

    def _helpers(self, members: Sequence[Process]) -> set[int]:
        """Return the pids of the monitors and the like, and of all that only serves them."""
        found = {process.pid for process in members if is_helper(command_of(process.pid))}
        found |= {process.pid for process in descendants(found, members)}
        # Nothing follows a `sleep` whose shell has gone, as that of a loop which the job ended.
        found |= {p.pid for p in members if p.name == "sleep" and p.parent == os.getpid()}
        # A script may be between two commands, so it must have only helpers at two looks.
        count = -1
        while count != len(found):
            count, outputs = len(found), {_pipe(pid, fd) for pid in found for fd in (1, 2)}
            for process in members:
                children = {child.pid for child in members if child.parent == process.pid}
                if process.name in _STARTERS and children:
                    serves = children <= found & self._last_helpers
                else:
                    serves = _pipe(process.pid, 0) in outputs - {None} and process.name in FILTERS
                if serves:
                    found.add(process.pid)
        self._last_helpers = found
        return found

    def idle_for(self, seconds: float, *, progressed: bool) -> bool:
        """Say whether they have done next to nothing for this long. Printing alone is not work."""
        busy = self._ticks > IDLE_CPU * TICKS * seconds or self._bytes > _IDLE_BYTES * seconds
        if busy or progressed:
            self._since, self._ticks, self._bytes = time.monotonic(), 0, 0
        return time.monotonic() - self._since >= seconds

    def failure(
        self, statuses: Mapping[int, int], started: Collection[int]
    ) -> tuple[str, int] | None:
        """Return the name and exit code of the first that failed, from their wait statuses.

        `started` has the pids of the script's own work, which may have ended before any look.
        """
        for pid, status in statuses.items():
            code = os.waitstatus_to_exitcode(status)
            number = -code if code < 0 else code - 128
            counts = pid in started or (pid in self._names and number not in _DISMISSED)
            if code and counts and number != signal.SIGPIPE:
                return self._names.get(pid, "A command"), code
        return None


def _pipe(pid: int, descriptor: int) -> str | None:
    with suppress(OSError):
        target = os.readlink(f"/proc/{pid}/fd/{descriptor}")
        return target if target.startswith("pipe:") else None
    return None
