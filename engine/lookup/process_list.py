"""Describes the processes on the GPUs, with CPU use measured from one look to the next."""

from __future__ import annotations

import mmap
import os
import shlex
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import psutil

from gpudeck.common.secrets import Secrets
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.gpu_activity import HostLoad, ListedProcess
from gpudeck.engine.probes import process_roots, processes
from gpudeck.engine.probes.gpu_holders import find_holder, started_at
from gpudeck.engine.probes.processes import Process

_SHORTEST, _LONGEST = 0.2, 10.0  # seconds over which CPU use is measured
_REREAD = 15.0  # seconds; a process may rewrite its command line
_MOST_CHARACTERS = 1 << 15


class _Known(NamedTuple):
    """What seldom changes about a process."""

    listed: ListedProcess
    name: str
    command: bytes


class ProcessList:
    """Reads what /proc says of the processes that a report lists, and of the host's load."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], _Known] = {}  # both by pid and start
        self._ticks: dict[tuple[int, int], int] = {}
        self._host_seconds = (0.0, 0.0)  # idle, and in all
        self._looked_at = -_LONGEST

    def read(
        self,
        report: GpuReport,
        sm: Mapping[int, Mapping[int, int]],
        other_jobs: Mapping[int, str],
        *,
        tree: bool,
    ) -> tuple[list[ListedProcess], HostLoad]:
        """List each process once for each GPU that it is on, and with `tree` its relatives too.

        `sm` holds, for each GPU that says, the use of the processes that are not idle.
        `other_jobs` names, by pid, the jobs that are not this deck's.
        """
        if time.monotonic() - self._looked_at > _LONGEST:
            self._measure(_processes(report, tree=tree))
        time.sleep(max(0, self._looked_at + _SHORTEST - time.monotonic()))
        described, host = self._measure(_processes(report, tree=tree))
        rows = []
        for gpu in report.gpus:
            busy = sm.get(gpu.index) if gpu.mig is None else None
            for process in gpu.processes:
                row = described.get(process.pid) or ListedProcess(process.pid, None)
                rows.append(
                    row._replace(
                        gpu=gpu.label,
                        gpu_memory=process.memory,
                        sm=None if busy is None else busy.get(process.pid, 0),
                        job=str(process.job or "") or other_jobs.get(process.pid),
                    )
                )
        on_gpus = {row.pid for row in rows}
        return rows + [row for pid, row in described.items() if pid not in on_gpus], host

    def _measure(self, found: Iterable[Process]) -> tuple[dict[int, ListedProcess], HostLoad]:
        now, known, before = time.monotonic(), self._known, self._ticks
        elapsed, self._looked_at = now - self._looked_at, now
        self._known, self._ticks, described = {}, {}, {}
        reread = now // _REREAD != (now - elapsed) // _REREAD
        for process in found:
            entry = known.get(key := (process.pid, process.start))
            if entry and reread and entry.command != processes.command_bytes(process.pid):
                entry = None
            if not entry or entry.name != process.name:
                entry = _introduce(process)
            self._known[key], self._ticks[key] = entry, process.own_ticks
            used = (process.own_ticks - before[key]) / processes.TICKS if key in before else None
            described[process.pid] = entry.listed._replace(
                parent=process.parent,
                cpu=None if used is None else round(100 * used / elapsed, 1),
                host_memory=process.resident * mmap.PAGESIZE,
                stopped=process.state == "T",
            )
        return described, self._host_load()

    def _host_load(self) -> HostLoad:
        times, (idle_before, all_before) = psutil.cpu_times(), self._host_seconds
        # A guest's time is in the user's too.
        idle, total = times.idle + times.iowait, sum(times) - times.guest - times.guest_nice
        self._host_seconds, passed = (idle, total), total - all_before
        cpu = round(max(0, 100 - 100 * (idle - idle_before) / passed), 1) if passed > 0 else None
        return HostLoad(cpu, os.cpu_count() or 1, os.getloadavg())


def _processes(report: GpuReport, *, tree: bool) -> list[Process]:
    pids = {process.pid for gpu in report.gpus for process in gpu.processes}
    holders = [found for pid in pids if (found := find_holder(pid, report.time))]
    return [*holders, *_relatives(holders).values()] if tree else holders


def _introduce(process: Process) -> _Known:
    command = processes.command_bytes(process.pid)
    listed = ListedProcess(
        process.pid,
        None,
        user=processes.user_of(process.pid),
        command_line=_command_line(process),
        identity=process.identity,
        own=process_roots.is_own(process.pid),
        started_at=started_at(process),
    )
    return _Known(listed, process.name, command)


def _command_line(process: Process) -> str:
    """Return a process's command as a person would type it, without its secrets."""
    words = processes.command_of(process.pid)
    while words and not words[-1]:  # left over where a process has rewritten its title
        words.pop()
    secrets = Secrets(os.environ, processes.environment_of(process.pid), texts=words)
    return shlex.join(secrets.mask(words))[:_MOST_CHARACTERS] or f"[{process.name}]"


def _relatives(holders: list[Process]) -> dict[int, Process]:
    """Return their ancestors of the same user and their descendants, without gpudeck's own."""
    everything = filter(None, map(processes.read_process, processes.all_pids()))
    found = {p.pid: p for p in processes.descendants([h.pid for h in holders], everything)}
    for holder in holders:
        for ancestor in process_roots.lineage(holder):
            if ancestor is not holder and (
                ancestor.pid in found or processes.is_gpudecks_own(ancestor.pid)
            ):
                break
            found[ancestor.pid] = ancestor
    for holder in holders:
        found.pop(holder.pid, None)
    return found
