"""Tells which of a job's Python processes are ranks, which launch those, and which serve them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from gpudeck.engine.model.stack import Stack
from gpudeck.engine.probes.processes import Process, variable_of
from gpudeck.engine.probes.py_spy import Unreadable, main_thread_frames

# The first that is set holds the rank: torchrun's own comes before that of an srun around it.
_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "LOCAL_RANK", "SLURM_PROCID")
LOADER_WORKER = "pt_data_worker"  # the name that PyTorch gives the process
_SPAWN = "torch/multiprocessing/spawn.py"


def with_roles(stacks: Sequence[Stack], processes: Sequence[Process]) -> list[Stack]:
    """Give each stack its rank and role. `processes` are all of the job's, Python or not."""
    marks = {stack.pid: _marks(stack) for stack in stacks}
    parent_of = {process.pid: process.parent for process in processes}

    def python_above(pid: int) -> int | None:
        while (pid := parent_of.get(pid, 0)) and pid not in marks:
            pass
        return pid or None

    # A child inherits its parent's variables, so it is a rank only if it has some of its own.
    above = {pid: python_above(pid) for pid in marks}
    loaders = {process.pid for process in processes if process.name == LOADER_WORKER}
    ranks = {
        pid: next(iter(own.values()))
        for pid, own in marks.items()
        if pid not in loaders and own.items() - marks.get(above[pid] or 0, {}).items()
    }
    # Lightning's first process starts the other ranks, and is itself rank 0.
    for starter in {above[pid] or 0 for pid in ranks} - {0}:
        started = [pid for pid in ranks if above[pid] == starter]
        if {marks[pid].get("LOCAL_RANK") for pid in started} == set(range(1, len(started) + 1)):
            ranks[starter] = min(ranks[pid] for pid in started) - 1
        else:
            ranks.pop(starter, None)
    launchers = {above[pid] for pid in ranks}
    return [_with_role(stack, ranks, launchers, above) for stack in stacks]


def _with_role(
    stack: Stack,
    ranks: Mapping[int, int],
    launchers: set[int | None],
    above: Mapping[int, int | None],
) -> Stack:
    if stack.pid in ranks:
        return stack._replace(role="rank", rank=ranks[stack.pid])
    if stack.pid in launchers:
        return stack._replace(role="launcher")
    if not (served := above[stack.pid]):
        return stack
    while served and served not in ranks:
        served = above[served]
    return stack._replace(role="worker", worker_of=ranks.get(served or 0))


def _marks(stack: Stack) -> dict[str, int]:
    """Return all that may give a process its rank, the most telling first."""
    values = {"spawn": _spawn_index(stack)} | {n: variable_of(stack.pid, n) for n in _VARIABLES}
    return {name: int(value) for name, value in values.items() if value and value.isdecimal()}


def _spawn_index(stack: Stack) -> str | None:
    """Return the number that torch.multiprocessing.spawn gave, which is in no variable."""
    if any(frame.file.endswith(_SPAWN) and frame.function == "_wrap" for frame in stack.frames):
        with suppress(Unreadable):
            for frame in main_thread_frames(stack.pid, with_locals=True):
                if frame["filename"].endswith(_SPAWN) and frame["name"] == "_wrap":
                    return next((v["repr"] for v in frame["locals"] if v["name"] == "i"), None)
    return None
