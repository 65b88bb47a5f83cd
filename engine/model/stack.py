"""Where a job's Python processes are in their code."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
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
    role: str = "process"  # or "rank", "launcher" of ranks, or "worker" of another process
    worker_of: int | None = None  # the rank that a worker serves
    host: str | None = None
    problem: str | None = None  # why it has no frames

    @property
    def own_frames(self) -> list[Frame]:
        """The frames of the user's code, as opposed to Python's and that of installed packages."""
        # A process that multiprocessing spawns begins in a line of `python -c`.
        return [
            frame
            for frame, called in zip_longest(self.frames, (None, *self.frames[:-1]))
            if frame and not _LIBRARY.search(frame.file)
            if not (frame.file == "<string>" and called and "/multiprocessing/" in called.file)
        ]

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

    @property
    def who(self) -> str:
        """Names them, like `ranks 0, 2` or `4 workers of rank 1`."""
        first, count = self.stacks[0], len(self.stacks)
        if first.role == "rank":
            return _ranks(stack.rank for stack in self.stacks)
        noun = f"{count} processes" if first.role == "process" else plural(count, first.role)
        who = noun if count > 1 else "a worker" if first.role == "worker" else f"the {first.role}"
        served = _ranks(stack.worker_of for stack in self.stacks)
        return f"{who} of {served}" if served else who

    @property
    def pids(self) -> str:
        return _listed("pid", [stack.pid for stack in self.stacks])


def grouped(stacks: Iterable[Stack]) -> list[StackGroup]:
    """Group equal stacks: ranks first, and of those the smallest group, as it holds the rest up."""
    same: dict[object, list[Stack]] = {}
    for stack in stacks:
        same.setdefault((stack.role, stack.frames, stack.problem), []).append(stack)
    ranks = [len(each) for each in same.values() if each[0].role == "rank" and each[0].frames]
    crowd = max(ranks) if ranks and max(ranks) * 2 > sum(ranks) else 0
    roles = ("rank", "process", "worker", "launcher")

    def order(each: list[Stack]) -> tuple[object, ...]:
        first = each[0]
        is_helper = first.role != "rank" and not first.own_frames
        return not first.frames, is_helper, roles.index(first.role), len(each), first.rank or 0

    return [
        StackGroup(each, each[0].role == "rank" and bool(each[0].frames) and len(each) < crowd)
        for each in sorted(same.values(), key=order)
    ]


def _ranks(ranks: Iterable[int | None]) -> str:
    return _listed("rank", sorted({rank for rank in ranks if rank is not None}))


def _listed(noun: str, numbers: Sequence[int]) -> str:
    if not numbers:
        return ""
    more = f" and {len(numbers) - _MOST_NAMED} more" if len(numbers) > _MOST_NAMED else ""
    return f"{noun}{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"
