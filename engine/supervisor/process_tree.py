"""Finds and signals the processes of one attempt, and measures their memory."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence

from gpudeck.common.memory import read_counters
from gpudeck.engine.probes.processes import (
    Process,
    all_pids,
    descendants,
    find_by_identity,
    has_memory,
    is_gpudecks_own,
    memory_shared_away,
    read_process,
    token_of,
)
from gpudeck.engine.supervisor.termination import Termination


class ProcessTree:
    """Tracks every process below this one, which as a subreaper keeps those that call setsid."""

    def __init__(self) -> None:
        self.main_pid: int | None = None
        self.wait_status: int | None = None  # its status, once it has ended
        self.late_statuses: dict[int, int] = {}  # by pid, of those that outlived their parent
        self._unrelated: set[int] = set()
        self._termination: Termination | None = None
        self._terminated: set[int] = set()  # the pids whose end is our doing
        self._served: set[int] = set()

    def members(self, *, thorough: bool = False) -> list[Process]:
        """Return the job's living processes.

        Unless thorough, this skips the pids that were not the job's last time: most of a busy host.
        """
        pids = set(all_pids())
        wanted = pids if thorough else pids - self._unrelated
        found = {pid: process for pid in wanted if (process := read_process(pid))}
        members = descendants([os.getpid()], found.values())
        # One whose parent went during the scan may be ours yet; it is read again next time.
        settled = {p.pid for p in found.values() if p.parent in found or p.parent not in wanted}
        known = (self._unrelated & pids) | {p for p in settled if found[p].parent in pids | {0}}
        self._unrelated = known - {member.pid for member in members}
        return members

    def send(self, *signals: int) -> None:
        """Send these signals to every process of the job."""
        members = self.members(thorough=True)
        for number in signals:
            for process in members:
                process.send(number)

    def terminate(self, *signals: int) -> None:
        """Ask the job to end, by these signals."""
        members = self.members(thorough=True)
        self._terminated = {process.pid for process in members}
        self._termination = Termination(members, *signals, served=self._served)

    def spare(self, pids: Iterable[int]) -> None:
        """Keep `terminate` from signalling these, which are asked to end in another way."""
        self._served.update(pids)

    def advance_termination(self) -> None:
        """Look after the pipes of a job that was asked to end."""
        if self._termination and not self._termination.is_over:
            self._termination.advance(self.members())

    def reap(self) -> bool:
        """Collect exit statuses, and say whether any process of the job is left."""
        if not self._reap_children():
            return False
        # We may have adopted a daemon that the job started, and that one is not the job's.
        # Two scans, since a process that forks and exits can slip through one.
        if self.wait_status is None or any(self.members(thorough=True) for _ in range(2)):
            return True
        self._reap_children()
        return False

    def _reap_children(self) -> bool:
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self.main_pid and self.wait_status is None:
                    self.wait_status = reaped[1]
                elif reaped[1] and reaped[0] not in self._terminated:
                    self.late_statuses[reaped[0]] = reaped[1]
        except ChildProcessError:
            return False
        return True


def survivors(token: str, first: str | None) -> list[Process]:
    """Return the processes of an attempt whose supervisor has died.

    `first` is the identity of its main process.
    """
    everyone = [process for pid in all_pids() if (process := read_process(pid))]
    marked = [p for p in everyone if token_of(p.pid) == token and not is_gpudecks_own(p.pid)]
    marked += filter(None, [find_by_identity(first)])
    # A job has sessions of its own, so this finds those that cleared their environment too.
    sessions = {process.session for process in marked if process.session == process.pid}
    marked += [process for process in everyone if process.session in sessions]
    everything = marked + descendants([process.pid for process in marked], everyone)
    return list({process.pid: process for process in everything}.values())


class MemoryMeter:
    """Measures a job's memory as its RSS, which is cheap, less the pages last seen shared."""

    def __init__(self) -> None:
        self._shared: dict[int, int] = {}  # by pid
        self._measured = 0.0
        self._cost = 0.0
        self._peaks: dict[int, int] = {}

    def measure(self, members: Sequence[Process]) -> tuple[int, int]:
        """Return the bytes in use now, and the most since the last call."""
        resident, spike, peaks = {}, 0, {}
        for process in members:
            # psutil has no peak.
            status = read_counters(f"/proc/{process.pid}/status", "VmRSS", "VmHWM")
            resident[process.pid] = status.get("VmRSS", 0) * 1024
            peaks[process.pid] = status.get("VmHWM", 0) * 1024
            if peaks[process.pid] > self._peaks.get(process.pid, 0):
                spike = max(spike, peaks[process.pid] - resident[process.pid])
        self._peaks = peaks
        total, largest = sum(resident.values()), max(resident.values(), default=0)
        used = total
        if total - largest >= total // 20:  # otherwise one process is nearly all of it
            self._refresh(resident)
            # A process counts once its PSS is known: a new fork's RSS is all its parent's.
            known = (resident[pid] - self._shared[pid] for pid in resident.keys() & self._shared)
            used = max(largest, sum(known))
        return used, used + spike

    def _refresh(self, resident: dict[int, int]) -> None:
        """Read what each process shares, but seldom, as that takes about 10 ms per GB."""
        changed = resident.keys() != self._shared.keys()
        started = time.monotonic()
        if started - self._measured < self._cost * (20 if changed else 300):
            return
        cpu = time.process_time()
        shared = {pid: memory_shared_away(pid) for pid in resident}
        # The pages of one that ends meanwhile would count for it, and then again for its heirs.
        large = sum(resident.values()) // 20
        if all(has_memory(pid) for pid, size in resident.items() if size > large):
            self._shared = shared
        self._measured, self._cost = started, time.process_time() - cpu
