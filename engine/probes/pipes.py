"""Finds the pipes that processes hold, without touching any file that they have open."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.probes.processes import Process


class PipeEnd(NamedTuple):
    """A pipe end is one process's descriptor for a pipe."""

    pid: int
    descriptor: int
    pipe: str  # the same at both ends
    writes: bool

    @property
    def path(self) -> str:
        return f"/proc/{self.pid}/fd/{self.descriptor}"


def pipe_ends(processes: Iterable[Process]) -> list[PipeEnd]:
    """Return every end of a pipe that these processes hold."""
    ends = []
    for process in processes:
        folder, names = f"/proc/{process.pid}/fd", []
        with suppress(OSError):
            names = os.listdir(folder)
        for name in names:
            with suppress(OSError):
                if (pipe := os.readlink(f"{folder}/{name}")).startswith("pipe:"):
                    writes = bool(os.lstat(f"{folder}/{name}").st_mode & stat.S_IWUSR)
                    ends.append(PipeEnd(process.pid, int(name), pipe, writes))
    return ends
