"""Identifies processes, and says what they run and use.

Identity and parentage are read from /proc: the one is stored, and the other is scanned every
second, 20 times quicker than psutil would. The rest comes from psutil, which is imported on first
use so that `run`, `ls` and `status` do without it.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    import psutil

TOKEN_VARIABLE = "GPUDECK_TOKEN"
DAEMON_MODULE = "gpudeck.engine.runtime.daemon"
PROBE_MODULE = "gpudeck.engine.probes.nvml"
STACK_READER = "job-stack-reader"
RELAY_NAME = "job-log-relay"
TICKS = os.sysconf("SC_CLK_TCK")  # in a second
_INITIAL_PID_NAMESPACE = 0xEFFFFFFC
_T = TypeVar("_T")


class Process(NamedTuple):
    """A process as it was when it was read."""

    pid: int
    name: str
    state: str
    parent: int
    session: int
    ticks: int  # CPU time, with that of the children it has reaped
    start: int  # with the pid and the boot id, this names one process for ever
    own_ticks: int = 0  # its CPU time alone, which does not leap as a child is reaped
    resident: int = 0  # its RSS, in pages

    @property
    def identity(self) -> str:
        """A text that names this process on any machine, and is safe to store."""
        return f"{os.uname().nodename} {boot_id()} {self.pid} {self.start}"

    def wake_if_stopped(self) -> None:
        """Undo a SIGSTOP that one of our own processes got by mistake."""
        if self.state == "T":
            self.send(signal.SIGCONT)

    def send(self, number: int) -> None:
        """Send it a signal, unless its pid has passed to another process."""
        if (current := read_process(self.pid)) and current.start == self.start:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


@cache
def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def read_process(pid: int) -> Process | None:
    """Read a process. Return None if it is gone, or only its exit status is left."""
    head, _, tail = _read(pid, "stat").rpartition(b") ")
    fields = tail.split()
    # A zombie with threads is a process whose main thread alone has exited.
    if len(fields) < 22 or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    state, parent, session = fields[0].decode(), int(fields[1]), int(fields[3])
    own = int(fields[11]) + int(fields[12])
    ticks = own + int(fields[13]) + int(fields[14])
    return Process(pid, name, state, parent, session, ticks, int(fields[19]), own, int(fields[21]))


def own_identity() -> str:
    process = read_process(os.getpid())
    assert process is not None
    return process.identity


def find_by_identity(identity: str | None) -> Process | None:
    """Return the process with this identity, if it is alive on this machine."""
    parts = (identity or "").rsplit(" ", 3)
    if len(parts) != 4 or parts[1] != boot_id():
        return None
    process = read_process(int(parts[2]))
    return process if process and process.start == int(parts[3]) else None


def pid_of(identity: str | None) -> int | None:
    return int(identity.split()[-2]) if identity else None


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def token_of(pid: int) -> str | None:
    """Return the token of the attempt that a process belongs to, from its environment."""
    return variable_of(pid, TOKEN_VARIABLE)


def variable_of(pid: int, name: str) -> str | None:
    """Return the value that a variable had when a process started."""
    return _ask_psutil(pid, lambda process: process.environ().get(name))


def command_of(pid: int) -> list[str]:
    """Return a process's command line, which is empty once it has ended."""
    return _ask_psutil(pid, lambda process: process.cmdline()) or []


def command_bytes(pid: int) -> bytes:
    """Return a process's command line unparsed, which is a quick way to see it change."""
    return _read(pid, "cmdline")


def user_of(pid: int) -> str | None:
    """Return the name of a process's owner, or the user id if that has no name."""
    return _ask_psutil(pid, lambda process: process.username())


def uid_of(pid: int) -> int | None:
    """Return the real user id of a process."""
    ids = _read(pid, "status").partition(b"\nUid:")[2].split(maxsplit=1)
    return int(ids[0]) if ids else None


def environment_of(pid: int) -> dict[str, str]:
    """Return the variables that a process started with, or none if it is another user's."""
    return _ask_psutil(pid, lambda process: process.environ()) or {}


def program_of(pid: int) -> str:
    """Return the path of the program that a process runs, which for a script is its shell."""
    return _ask_psutil(pid, lambda process: process.exe()) or ""


def bytes_moved(pid: int) -> int:
    """Return how many bytes a process has read and written."""
    counters = _ask_psutil(pid, lambda process: process.io_counters())
    return counters.read_chars + counters.write_chars if counters else 0


def has_memory(pid: int) -> bool:
    """Return whether a process holds memory, which it gives up as it begins to exit."""
    return bool(_ask_psutil(pid, lambda process: process.memory_info().rss))


def memory_shared_away(pid: int) -> int:
    """Return the resident bytes of a process that count for those it shares them with."""

    def rss_less_pss(process: psutil.Process) -> int:
        memory = process.memory_full_info()
        return max(0, memory.rss - memory.pss)

    return _ask_psutil(pid, rss_less_pss) or 0


def catches(pid: int, number: int) -> bool:
    """Return whether a process has a handler for this signal."""
    return _is_in_mask(pid, b"SigCgt", number)


def ignores(pid: int, number: int) -> bool:
    return _is_in_mask(pid, b"SigIgn", number)


def is_gpudecks_own(pid: int) -> bool:
    """Return whether a process is a probe, log relay, daemon, launcher or supervisor."""
    return not {DAEMON_MODULE, PROBE_MODULE, STACK_READER, RELAY_NAME}.isdisjoint(command_of(pid))


def supervised_jobs(deck: str) -> list[int]:
    """Return the ids of the jobs that have a supervisor for the deck at this path."""
    names = ((pid, _read(pid, "comm").strip().partition(b"gpudeck#")[2]) for pid in all_pids())
    path = os.fsencode(deck)  # a deck's first `run` asks this, so it does without psutil
    return [
        int(job)
        for pid, job in names
        if job.isdigit() and path in _read(pid, "cmdline").split(b"\0")
    ]


def in_container() -> bool:
    """Return whether our pids differ from those that the driver knows."""
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _INITIAL_PID_NAMESPACE
    except OSError:
        return False


def descendants(roots: Iterable[int], processes: Iterable[Process]) -> list[Process]:
    """Return the processes below the roots, without any daemon that a job happened to start."""
    children: dict[int, list[Process]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    found, parents = [], list(roots)
    while parents:
        below = [
            child for child in children.pop(parents.pop(), []) if not is_gpudecks_own(child.pid)
        ]
        found += below
        parents += [child.pid for child in below]
    return found


def _ask_psutil(pid: int, question: Callable[[psutil.Process], _T]) -> _T | None:
    """Return psutil's answer, or None if the process is gone or the kernel will not say."""
    import psutil

    try:
        return question(psutil.Process(pid))
    # The last three are what psutil raises where a sandbox's /proc lacks a file or a field.
    except (psutil.Error, OSError, AttributeError, RuntimeError, ValueError):
        return None


def _is_in_mask(pid: int, name: bytes, number: int) -> bool:
    mask = _read(pid, "status").partition(b"\n" + name + b":")[2].split()[:1]
    return bool(mask and int(mask[0], 16) >> (number - 1) & 1)


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""
