"""Asks a job's processes to end, without breaking the pipes of one that is saving.

No signal may close a pipe under its writer, so we hold the reading end of each pipe within the job
and empty it once its readers have gone. The likes of `tee` and `gzip` should also get the last
lines, so a process that reads such a pipe is left to end with its input, unless it is the work.
"""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Container, Sequence
from contextlib import suppress

from gpudeck.engine.probes import programs
from gpudeck.engine.probes.pipes import PipeEnd, pipe_ends
from gpudeck.engine.probes.processes import Process, catches, command_of, descendants

_TIME_TO_FINISH = 2.0  # for a reader, from the end of its input to its signal


class Termination:
    """Sends `signals` to each of a job's processes: at once, or as `advance` finds it due.

    Those that are `served` get their signal in another way.
    """

    def __init__(
        self, members: Sequence[Process], *signals: int, served: Container[int] = ()
    ) -> None:
        self._signals, self._served = signals, served
        self._held: dict[str, int] = {}  # our descriptor for each pipe
        self._spared: dict[int, tuple[str, float]] = {}  # by pid: its pipe, and when last written
        ends = pipe_ends(members)
        standard = {end.pipe for end in ends if end.descriptor <= 2}
        inputs = [end for end in ends if end.pipe in standard and _is_fed(end, ends)]
        for end in inputs:
            if end.pipe not in self._held:
                with suppress(OSError):
                    self._held[end.pipe] = os.open(end.path, os.O_RDONLY | os.O_NONBLOCK)

        urgent = _with_ancestors(_work(members), members)
        for end in inputs:
            if end.descriptor == 0 and end.pid not in urgent:
                self._spared[end.pid] = end.pipe, time.monotonic()
        spared = {*self._spared, *(p.pid for p in descendants(self._spared, members))}
        # A shell must not see its command end first, nor a trainer its input.
        first = urgent | {process.parent for process in members}
        for process in sorted(members, key=lambda process: process.pid not in first):
            if process.pid not in spared:
                self._signal(process)
        for process in members:
            if process.pid not in served or process.state == "T":
                process.send(signal.SIGCONT)  # a stopped process must run to handle a signal

    @property
    def is_over(self) -> bool:
        return not (self._held or self._spared)

    def advance(self, members: Sequence[Process]) -> None:
        """Empty the pipes that have lost their readers, and signal the readers that are due."""
        ends, now = pipe_ends(members), time.monotonic()
        written = {end.pipe for end in ends if end.writes}
        read = {end.pipe for end in ends if not end.writes}
        for pipe, descriptor in list(self._held.items()):
            if pipe not in written:
                os.close(self._held.pop(pipe))
            elif pipe not in read:
                with suppress(BlockingIOError):
                    os.read(descriptor, 1 << 20)
        due = set()
        for pid, (pipe, last_written) in list(self._spared.items()):
            if pipe in written:
                self._spared[pid] = pipe, now
            elif now - last_written >= _TIME_TO_FINISH:
                due.add(pid)
                del self._spared[pid]
        due |= {process.pid for process in descendants(due, members)} - self._spared.keys()
        for process in members:
            if process.pid in due:
                self._signal(process)

    def close(self) -> None:
        """Let go of the pipes."""
        while self._held:
            os.close(self._held.popitem()[1])

    def _signal(self, process: Process) -> None:
        for number in () if process.pid in self._served else self._signals:
            process.send(number)


def _is_fed(end: PipeEnd, ends: Sequence[PipeEnd]) -> bool:
    """Say whether this end reads what another process of the job writes."""
    writers = (other for other in ends if other.writes and other.pid != end.pid)
    return not end.writes and any(other.pipe == end.pipe for other in writers)


def _work(members: Sequence[Process]) -> set[int]:
    """Return the pids of those that may be trainers, which must not wait for their input to end.

    Where some handle SIGTERM it is those, and any other Python is likely to format their output.
    """
    found = {
        process.pid
        for process in members
        if programs.program(words := command_of(process.pid)) not in programs.SHELLS
        and programs.does_the_work(words)
    }
    return {pid for pid in found if catches(pid, signal.SIGTERM)} or found


def _with_ancestors(pids: set[int], members: Sequence[Process]) -> set[int]:
    parents = {member.pid: member.parent for member in members}
    while more := {parents[pid] for pid in pids if pid in parents} - pids:
        pids = pids | more
    return pids
