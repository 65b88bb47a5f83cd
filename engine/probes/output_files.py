"""Finds the file that a process's output ends up in, without opening anything."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from gpudeck.engine.probes import processes
from gpudeck.engine.probes.process_roots import is_own

_MOST_PIPES = 4


def output_file(pid: int, descriptor: int, pipes: int = _MOST_PIPES) -> str:
    """Return the file that a descriptor leads to, also through the likes of `tee`, or ""."""
    link = f"/proc/{pid}/fd/{descriptor}"
    with suppress(OSError):
        target = os.readlink(link)
        if target.startswith("pipe:"):
            return _behind_pipe(target, pipes - 1) if pipes else ""
        opened = os.stat(link)
        # The path may be deleted, or mean another file in the process's container.
        if stat.S_ISREG(opened.st_mode) and os.path.samestat(opened, os.stat(target)):
            return target
    return ""


def _behind_pipe(pipe: str, pipes: int) -> str:
    for pid in processes.all_pids():
        with suppress(OSError):
            if os.readlink(f"/proc/{pid}/fd/0") != pipe or not is_own(pid):
                continue
            reader = processes.read_process(pid)
            if reader and reader.name in ("tee", "cat", "ts", "grep", "sed", "awk", "gawk"):
                files = (3, 1) if reader.name == "tee" else (1,)
                return next(filter(None, (output_file(pid, fd, pipes) for fd in files)), "")
    return ""
