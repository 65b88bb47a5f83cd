"""Finds the runs behind the user's GPU processes, and notes what they hold, write and use."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from gpudeck.common.secrets import Secrets
from gpudeck.engine.home import allocation_id
from gpudeck.engine.jobs.commands import default_name
from gpudeck.engine.jobs.usage import UsageWriter
from gpudeck.engine.model.gpu import Gpu, GpuProcess, GpuReport
from gpudeck.engine.probes import process_roots, processes
from gpudeck.engine.probes.gpu_holders import find_holder, started_at
from gpudeck.engine.probes.output_files import output_file
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.scheduling.strangers import is_browser
from gpudeck.engine.supervisor.process_tree import MemoryMeter
from gpudeck.engine.targets.local.by_hand.hand_list import HandList, HandRun

MEASURE_EVERY = 10.0  # seconds, or one for each run if there are more
_SHARE_OF_A_CORE = 0.001  # that measuring takes at most, as large trees are slow to measure


class _Holding(NamedTuple):
    """One process on one GPU."""

    process: Process
    gpu: Gpu
    memory: int | None


def note_holders(hand_list: HandList, runs: dict[int, HandRun], report: GpuReport) -> None:
    """Add the runs that a sample shows for the first time, and bring the others up to date."""
    now = time.time()
    held = _by_root(hand_list, runs, report)
    for pid, run in runs.items():
        if run.ended_at is None:
            runs[pid] = _with_holdings(run, held.get(pid, []), now)
    alive = [run for run in runs.values() if run.ended_at is None]
    took = sum(run.measuring_took for run in alive)
    pause = max(MEASURE_EVERY, len(alive), took / _SHARE_OF_A_CORE)
    if due := [run for run in alive if not 0 <= now - run.measured_at < pause]:
        began = time.thread_time()
        trees = _trees({run.pid for run in due})
        share = (time.thread_time() - began) / len(due)  # a large machine has thousands to read
        for run in (run for run in due if run.pid in trees):
            run = _measured(hand_list, run, held.get(run.pid, []), trees[run.pid], now)
            runs[run.pid] = run._replace(measuring_took=run.measuring_took + share)


def _by_root(
    hand_list: HandList, runs: dict[int, HandRun], report: GpuReport
) -> dict[int, list[_Holding]]:
    """Group the user's holdings by the pid of their root, which is added to the runs if new."""
    alive = [run for run in runs.values() if run.ended_at is None]
    roots = {(int(pid), start): run.pid for run in alive for pid, start in run.holders.items()}
    known = {run.identity for run in alive}
    held: dict[int, list[_Holding]] = {}
    for holding in _holdings(report):
        process = holding.process
        if (pid := roots.get((process.pid, process.start))) is None:
            if not (_is_by_hand(process) and (root := process_roots.root_of(process, known))):
                continue
            if root.identity not in known:
                if (run := _new_run(hand_list, root, process)) is None:
                    continue
                runs[root.pid] = run
                known.add(root.identity)
            pid = root.pid
        held.setdefault(pid, []).append(holding)
    return held


def _holdings(report: GpuReport) -> Iterator[_Holding]:
    for gpu in report.gpus:
        for listed in filter(_is_work, gpu.foreign):
            if process := find_holder(listed.pid, report.time):
                yield _Holding(process, gpu, listed.memory)


def _is_work(process: GpuProcess) -> bool:
    """Tell work from a desktop's programs, some of which also compute a little."""
    return not (process.graphics or is_browser(process))


def _is_by_hand(process: Process) -> bool:
    """Say whether a process is the user's, and no part of a cluster's job that we are not in."""
    if not process_roots.is_own(process.pid) or process.name.startswith("nvidia-cuda-mps"):
        return False
    return allocation_id(processes.environment_of(process.pid)) in ("", allocation_id())


def _new_run(hand_list: HandList, root: Process, holder: Process) -> HandRun | None:
    words = processes.command_of(root.pid)
    environments = map(processes.environment_of, {root.pid, holder.pid})
    secrets = Secrets(*environments, texts=[*words, *processes.command_of(holder.pid)])
    try:
        cwd = os.readlink(f"/proc/{root.pid}/cwd")
    except OSError:  # it has just ended, or it hides itself
        cwd = ""
    if not words:
        return None
    words = secrets.mask(words)
    name = default_name(words, shell=words[1:-1] == ["-c"] and root.name.endswith("sh"))
    run = HandRun(root.pid, root.identity, name, words, cwd, started_at(root), time.time())
    hand_list.clear_files(root.pid)  # of an earlier run with this pid
    os.makedirs((files := hand_list.files_of(run)).path, 0o700)
    if secrets.values:
        files.write("secrets", secrets.values)
    return run


def _with_holdings(run: HandRun, held: list[_Holding], now: float) -> HandRun:
    holders = {str(each.process.pid): each.process.start for each in held}
    if holders and holders != run.holders:  # a script may give each of its steps a log
        pids = [*sorted(map(int, holders)), run.pid]
        log, errors = (next(filter(None, (output_file(p, fd) for p in pids)), "") for fd in (1, 2))
        log = log or errors or run.log
        run = run._replace(log=log, error_log="" if errors == log else errors)
    gpus = {each.gpu.index: each.gpu for each in held}
    alone = (
        gpu
        for gpu in gpus.values()
        if all(p.graphics or str(p.pid) in holders for p in gpu.processes)
    )
    shares = [gpu.utilization for gpu in alone if gpu.utilization is not None]
    return run._replace(
        seen_at=now,
        gpus=sorted(gpus) or run.gpus,
        holders=holders,
        utilization=round(sum(shares) / len(shares)) if shares else None,
        peak_gpu_memory=max(run.peak_gpu_memory or 0, _gpu_memory(held)) or None,
    )


def _trees(roots: set[int]) -> dict[int, list[Process]]:
    """Return the processes of each root that is alive, from one reading of them all."""
    everyone = list(filter(None, map(processes.read_process, processes.all_pids())))
    trees = {process.pid: [process] for process in everyone if process.pid in roots}
    root_of = {root: root for root in trees}
    for process in processes.descendants(trees, everyone):  # each comes after its parent
        if process.pid not in trees:
            root_of[process.pid] = root_of[process.parent]
            trees[root_of[process.pid]].append(process)
    return trees


def _measured(
    hand_list: HandList, run: HandRun, held: list[_Holding], members: list[Process], now: float
) -> HandRun:
    began = time.thread_time()
    memory, peak = MemoryMeter().measure(members)
    timeline = UsageWriter(hand_list.files_of(run).file("usage"))
    timeline.add(now, memory, _gpu_memory(held) or None, None)
    return run._replace(
        memory=memory,
        peak_memory=max(run.peak_memory or 0, peak),
        cpu_seconds=max(run.cpu_seconds, sum(p.ticks for p in members) / processes.TICKS),
        measured_at=now,
        measuring_took=time.thread_time() - began,
    )


def _gpu_memory(held: list[_Holding]) -> int:
    return sum(each.memory or 0 for each in held)
