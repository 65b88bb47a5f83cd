"""Where a job's Python processes are in their code."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from gpudeck.common.units import plural
from gpudeck.engine.model.run import from_fields

_LIBRARY = re.compile(r"^<frozen |/(site|dist)-packages/|/lib(64)?/python\d[\d.]*t?/")
_MOST_NAMED = 8


class Frame(NamedTuple):
    """One call that is under way."""

    file: str
    line: int
    function: str

    @property
    def short_file(self) -> str:
        """A library's file by its place in the library, and any other in full."""
        return _LIBRARY.split(self.file)[-1] if self.file.startswith("/") else self.file


class Stack(NamedTuple):
    """The stack of one process's main thread, innermost first."""

    pid: int
    rank: int | None = None
    frames: tuple[Frame, ...] = ()
    # Or "rank", "launcher" of ranks, or "worker" of another process. "nodes", with the pid 0,
    # stands for the job's other nodes if they could not be reached.
    role: str = "process"
    worker_of: int | None = None  # the rank that a worker serves
    host: str | None = None
    problem: str | None = None  # why it has no frames

    @property
    def own_frames(self) -> list[Frame]:
        """The frames of the user's code, as opposed to Python's and that of installed packages."""
        # A process that multiprocessing spawns begins in a line of `python -c`.
        spawned = {
            outer
            for inner, outer in pairwise(self.frames)
            if outer.file == "<string>" and "/multiprocessing/" in inner.file
        }
        return [f for f in self.frames if f not in spawned and not _LIBRARY.search(f.file)]

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "frames": [frame._asdict() for frame in self.frames]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Stack":
        frames = tuple(from_fields(Frame, frame) for frame in data["frames"])
        stack: Stack = from_fields(cls, {**data, "frames": frames})
        return stack


class StackGroup(NamedTuple):
    """The processes of one role that are at the same place."""

    stacks: Sequence[Stack]
    odd: bool = False  # they are ranks, and most ranks are together at another place
    hosts: Sequence[str] = ()  # theirs, if the job has several

    @property
    def who(self) -> str:
        """Names them, like `ranks 0, 2` or `4 workers of rank 1`."""
        first, count = self.stacks[0], len(self.stacks)
        if first.role == "rank":
            return _ranks(stack.rank for stack in self.stacks)
        if first.role == "nodes":
            return "the other nodes"
        noun = f"{count} processes" if first.role == "process" else plural(count, first.role)
        who = noun if count > 1 else "a worker" if first.role == "worker" else f"the {first.role}"
        served = _ranks(stack.worker_of for stack in self.stacks)
        return f"{who} of {served}" if served else who

    @property
    def where(self) -> str:
        """Places them, like `pids 4117, 4118 on node gpu3`."""
        pids = _listed("pid", [stack.pid for stack in self.stacks if stack.pid]) or "not reached"
        return f"{pids} on {_listed('node', self.hosts)}" if self.hosts else pids


def grouped(stacks: Sequence[Stack]) -> list[StackGroup]:
    """Group equal stacks: ranks first, and of those the smallest group, as it holds the rest up."""
    same: dict[object, list[Stack]] = {}
    for stack in stacks:
        same.setdefault((stack.role, stack.frames, stack.problem), []).append(stack)
    ranks = [len(each) for each in same.values() if each[0].role == "rank" and each[0].frames]
    crowd = max(ranks) if ranks and max(ranks) * 2 > sum(ranks) else 0
    roles = ("rank", "process", "worker", "launcher", "nodes")

    def order(each: list[Stack]) -> tuple[object, ...]:
        first = each[0]
        is_helper = first.role != "rank" and not first.own_frames
        return not first.frames, is_helper, roles.index(first.role), len(each), first.rank or 0

    def group(each: list[Stack]) -> StackGroup:
        is_odd = each[0].role == "rank" and bool(each[0].frames) and len(each) < crowd
        each = sorted(each, key=lambda stack: stack.rank or 0)
        return StackGroup(each, is_odd, _hosts(each) if is_spread else ())

    is_spread = len(_hosts(stacks)) > 1
    return [group(each) for each in sorted(same.values(), key=order)]


def _hosts(stacks: Iterable[Stack]) -> list[str]:
    return sorted({stack.host for stack in stacks if stack.host})


def _ranks(ranks: Iterable[int | None]) -> str:
    return _listed("rank", sorted({rank for rank in ranks if rank is not None}))


def _listed(noun: str, numbers: Sequence[object]) -> str:
    if not numbers:
        return ""
    more = f" and {len(numbers) - _MOST_NAMED} more" if len(numbers) > _MOST_NAMED else ""
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"
