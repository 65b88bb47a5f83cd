"""Reads the stacks of the Python processes of one job on this machine.

Run as a program on a compute node, with `NAME` or `NAME=VALUE`, it prints as JSON those of the
processes that have this variable, by default with its own value.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress

from gpudeck.engine.model.stack import Frame, Stack
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.probes.py_spy import Unreadable, main_thread_frames
from gpudeck.engine.probes.ranks import with_roles

_OUR_HOOK = "/gpudeck-snapshot-hook/"
_PREFIX = "gpudeck-stacks: "  # a site's prolog may print too


def stacks_of(members: Sequence[Process]) -> list[Stack]:
    """Read the Pythons among these processes. One that ends meanwhile is left out."""
    stacks = [_read(process.pid) for process in sorted(members) if _is_python(process)]
    alive = [stack for stack in stacks if stack.frames or processes.read_process(stack.pid)]
    return with_roles(alive, members)


def job_processes(roots: Iterable[int] = (), variable: str = "") -> list[Process]:
    """Return these processes, those that have a variable's `NAME=VALUE`, and all below them."""
    everyone = [process for pid in processes.all_pids() if (process := processes.read_process(pid))]
    pids, (name, _, value) = set(roots), variable.partition("=")
    if name:
        pids |= {p.pid for p in everyone if processes.variable_of(p.pid, name) == value}
    found = {p for p in everyone if p.pid in pids and not processes.is_gpudecks_own(p.pid)}
    found.update(processes.descendants(pids, everyone))
    return [process for process in found if process.pid != os.getpid()]


def program(variable: str) -> list[str]:
    """Return the command that runs this module on a node that shares our installation."""
    return [sys.executable, "-m", processes.STACKS_MODULE, variable]


def from_output(output: str) -> list[Stack]:
    """Return the stacks that the program printed, on one node or on several."""
    stacks: list[Stack] = []
    for line in output.splitlines():
        with suppress(ValueError):
            stacks.append(Stack.from_json(json.loads(line.partition(_PREFIX)[2])))
    return each_once(stacks)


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


def main() -> None:
    name, _, value = sys.argv[1].partition("=")
    for stack in stacks_of(job_processes(variable=f"{name}={value or os.environ[name]}")):
        print(_PREFIX + json.dumps(stack.to_json()), flush=True)


if __name__ == "__main__":
    main()
