"""Finds the files that a process is writing, and the scripts that run in a folder."""

from __future__ import annotations

import os
from contextlib import suppress

from gpudeck.engine.probes.processes import all_pids, command_of, token_of


def files_being_written(pid: int) -> list[str]:
    """Return the paths of the files that a process has open for writing.

    psutil would stat each of them, which hangs with their disk.
    """
    paths = []
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in entries:
            with suppress(OSError):  # a link's mode is that in which its file was opened
                path = os.readlink(entry.path)
                if path.startswith("/") and entry.stat(follow_symlinks=False).st_mode & 0o200:
                    paths.append(path)
    return paths


def scripts_running_in(folder: str) -> float | None:
    """Return since when one of a folder's Python scripts has been running there, as no job."""
    import psutil

    real, starts = os.path.realpath(folder), []
    for pid in all_pids():
        with suppress(OSError, psutil.Error):
            if os.readlink(f"/proc/{pid}/cwd") != real or token_of(pid):
                continue
            program, *words = command_of(pid) or [""]
            scripts = (os.path.join(real, word) for word in words[:8] if word.endswith(".py"))
            is_python = os.path.basename(program).startswith("python")
            if is_python and any(s.startswith(f"{real}/") and os.path.isfile(s) for s in scripts):
                starts.append(psutil.Process(pid).create_time())
    return min(starts, default=None)
