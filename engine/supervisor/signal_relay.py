"""Gives a job each signal that a cluster's scheduler sends, exactly once.

We stand where the job's first process would. By its settings and the request, Slurm signals that
process alone, its process group, or every process, and does not say which. So two witnesses stand
by with their signals blocked, one in our group and one outside it, and what is pending for them
shows whom a signal has already reached.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from gpudeck.engine.probes.processes import RELAY_NAME
from gpudeck.engine.supervisor.process_tree import ProcessTree
from gpudeck.engine.supervisor.site import Site
from gpudeck.engine.supervisor.sleeper import Sleeper

_SETTLE = 0.3  # for the sender to get through its list of processes
_NAMES = "HUP INT QUIT ABRT USR1 USR2 ALRM TERM CONT TSTP TTIN TTOU XCPU VTALRM PROF WINCH PWR"
_PASSED_ON = frozenset(getattr(signal, f"SIG{name}") for name in _NAMES.split()) | frozenset(
    range(signal.SIGRTMIN, signal.SIGRTMAX + 1)
)


def signals_to_relay() -> list[int]:
    """List the signals to catch. One that the batch script has chosen to ignore stays ignored."""
    return [number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]


class SignalRelay:
    """Passes on to the job those of our signals that it has not had."""

    def __init__(self, site: Site, tree: ProcessTree, sleeper: Sleeper) -> None:
        self._site, self._tree, self._sleeper = site, tree, sleeper
        self._in_group, self._outside = _Witness(own_group=False), _Witness(own_group=True)
        self.terminated = False  # whether a SIGTERM has come

    def pass_on(self, signals: set[int]) -> set[int]:
        """Deal with these signals and any that follow at once, and return them all."""
        if not signals & _PASSED_ON:
            return signals
        time.sleep(_SETTLE)
        signals = signals | self._sleeper.sleep(0)
        to_group, to_all = self._in_group.take(), self._outside.take()
        members, first = self._tree.members(thorough=True), self._tree.main_pid
        for number in sorted(signals & _PASSED_ON, key=lambda number: number != signal.SIGCONT):
            wide = number in to_group
            due = [p for p in members if first == (p.session if wide else p.pid)]
            if number in to_all:
                due = []
            if number == signal.SIGTERM:
                self.terminated = True
                self._tree.spare(process.pid for process in (members if number in to_all else due))
                served = self._site.send_sigterm(due)
                due = [process for process in due if process.pid not in served]
                for paused in (process for process in members if process.state == "T"):
                    paused.send(signal.SIGCONT)
            for process in due:
                process.send(number)
        return signals

    def close(self) -> None:
        """End the witnesses."""
        self._in_group.end()
        self._outside.end()


class _Witness:
    """A `cat` that waits on a pipe of ours, and so ends when we do."""

    def __init__(self, *, own_group: bool) -> None:
        self._own_group = own_group
        self._pid, self._pipe = self._start()

    def take(self) -> set[int]:
        """Return the signals that it got. As they stay pending, another one takes its place."""
        successor, pending = self._start(), 0
        with suppress(OSError), open(f"/proc/{self._pid}/status") as status:
            for line in status:
                if line.startswith(("ShdPnd:", "SigPnd:")):
                    pending |= int(line.split()[1], 16)
        self.end()
        self._pid, self._pipe = successor
        return {number for number in _PASSED_ON if pending >> (number - 1) & 1}

    def end(self) -> None:
        os.close(self._pipe)
        with suppress(ChildProcessError):
            if not os.waitpid(self._pid, os.WNOHANG)[0]:
                os.kill(self._pid, signal.SIGKILL)  # it may be stopped
                os.waitpid(self._pid, 0)

    def _start(self) -> tuple[int, int]:
        source, pipe = os.pipe()
        quiet = [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)]
        pid = os.posix_spawn(
            "/bin/cat",
            ["cat", "-", RELAY_NAME],  # the name keeps it out of the job's processes
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, source, 0), *quiet],
            setpgroup=0 if self._own_group else os.getpgrp(),
            setsigmask=_PASSED_ON,
        )
        os.close(source)
        return pid, pipe
