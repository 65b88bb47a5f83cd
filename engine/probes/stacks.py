"""Reads the stacks of the Python processes of one job on this machine."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from gpudeck.engine.model.stack import Frame, Stack
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.joining import ATTACHED
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.probes.py_spy import Unreadable, main_thread_frames
from gpudeck.engine.probes.ranks import with_roles

_OUR_HOOK = "/gpudeck-snapshot-hook/"


def stacks_of(members: Sequence[Process]) -> list[Stack]:
    """Read the Pythons among these processes. One that ends meanwhile is left out."""
    stacks = {each.pid: _read(each.pid) for each in sorted(members) if _is_python(each)}
    alive = [stack for pid, stack in stacks.items() if stack.frames or processes.read_process(pid)]
    return with_roles(alive, members)


def job_processes(roots: Iterable[int] = (), token: str = "") -> list[Process]:
    """Return these processes, those with an attempt's token, and all below them.

    What a job starts through srun has its token, but is not below its supervisor.
    """
    everyone = list(filter(None, map(processes.read_process, processes.all_pids())))
    pids = {*roots, *(p.pid for p in everyone if token and processes.token_of(p.pid) == token)}
    found = {p for p in everyone if p.pid in pids and not processes.is_gpudecks_own(p.pid)}
    found.update(processes.descendants([process.pid for process in found], everyone))
    return [process for process in found if not processes.variable_of(process.pid, ATTACHED)]


def each_once(stacks: Iterable[Stack]) -> list[Stack]:
    """Keep the first reading of each process."""
    first: dict[tuple[str | None, int], Stack] = {}
    for stack in stacks:
        first.setdefault((stack.host, stack.pid), stack)
    return list(first.values())


def _read(pid: int) -> Stack:
    stack = Stack(pid, host=os.uname().nodename)
    try:
        found = main_thread_frames(pid)
    except Unreadable as error:
        return stack._replace(problem=str(error))
    # As in a traceback, a function goes by its own name. From Python 3.11, py-spy adds its class.
    frames = (Frame(f["filename"], f["line"], f["name"].rpartition(".")[2]) for f in found)
    return stack._replace(frames=tuple(frame for frame in frames if _OUR_HOOK not in frame.file))


def _is_python(process: Process) -> bool:
    """Go by the program's file, as PyTorch and many a script rename their processes."""
    try:
        path = os.readlink(f"/proc/{process.pid}/exe").removesuffix(" (deleted)")
    except OSError:  # it is not ours to look at, which the user should hear
        path = process.name
    return "python" in os.path.basename(path)
