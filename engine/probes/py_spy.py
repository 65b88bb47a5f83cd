"""Reads one Python process's stack with py-spy, which neither stops nor signals it."""

from __future__ import annotations

import json
import os
import shutil
import site
import subprocess
import sysconfig
from typing import Any

from gpudeck.engine.probes.processes import STACK_READER

YAMA_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"
_TIMEOUT = 10.0
_TRIES = 4  # a process that runs on may change its stack while that is read
_SHIM = "__init__"  # from Python 3.13, a frame of this file comes and goes around a constructor


class Unreadable(Exception):
    """Says in a sentence why a process's stack cannot be read."""


def yama_scope() -> int:
    """Return how strictly the kernel's Yama module limits tracing, from 0 to 3."""
    try:
        with open(YAMA_SCOPE) as file:
            return int(file.read())
    except OSError:
        return 0


def main_thread_frames(pid: int, *, with_locals: bool = False) -> list[dict[str, Any]]:
    """Return py-spy's frames of a process's main thread, innermost first."""
    # By this name, a supervisor tells it from the processes of its job.
    command = [STACK_READER, "dump", "--json", "--nonblocking", "--pid", str(pid)]
    command += ["--locals"] if with_locals else []
    for _ in range(_TRIES):
        done = _run(command)
        if "Permission Denied" in done.stderr or "os error 1)" in done.stderr:
            raise Unreadable(_forbidden())
        # A supervisor reaps all of its children, so the exit status may be lost.
        if done.stdout.rstrip().endswith("]") and (threads := json.loads(done.stdout)):
            # Before Python 3.11 no thread has an id here. They are listed newest first.
            main = next((each for each in threads if each["os_thread_id"] == pid), threads[-1])
            if main["frames"]:
                return [each for each in main["frames"] if each["filename"] != _SHIM]
    error = done.stderr.strip().partition("\n")[0].removeprefix("Error: ").rstrip(".")
    raise Unreadable(f"py-spy cannot read it: {error}." if error else "It runs no Python code.")


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    # Our own environment need not be the active one, as under pipx.
    folders = (sysconfig.get_path("scripts"), f"{site.getuserbase()}/bin", *os.get_exec_path())
    if not (program := shutil.which("py-spy", path=os.pathsep.join(folders))):
        raise Unreadable("py-spy is missing. Install it beside gpudeck: pip install py-spy.")
    try:
        return subprocess.run(
            command,
            executable=program,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            env={},
            cwd="/",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise Unreadable("py-spy got no answer; the process may be stuck in the kernel.") from None
    except OSError as error:
        raise Unreadable(f"py-spy cannot be started: {error.strerror}.") from None


def _forbidden() -> str:
    scope, by_root = yama_scope(), "Root can read it with `py-spy dump --pid PID`."
    if scope == 1:
        return (
            "Tracing is forbidden: with kernel.yama.ptrace_scope=1, only a Python that gpudeck "
            f"started on this node, and that heeds PYTHONPATH, can be read. {by_root}"
        )
    if scope:
        advice = by_root if scope == 2 else "Not even root can read it."
        return f"Tracing is forbidden here, as kernel.yama.ptrace_scope is {scope}. {advice}"
    return (
        "Tracing is forbidden: the process is another user's or protects itself, or this "
        "container lacks --cap-add SYS_PTRACE."
    )
