"""Starts and ends a process that calls the driver, since a hung call cannot be interrupted."""

from __future__ import annotations

import subprocess
from contextlib import suppress

from gpudeck.engine.probes.interpreter import module_command


def start_worker(module: str) -> subprocess.Popen[bytes]:
    """Run a module's `main()`, which reads questions and writes answers on unbuffered pipes."""
    return subprocess.Popen(
        module_command(module),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        start_new_session=True,
    )


def end_worker(worker: subprocess.Popen[bytes]) -> None:
    """Kill a worker, and wait only briefly, as one that is stuck in the driver cannot die."""
    worker.kill()
    with suppress(subprocess.TimeoutExpired, OSError):
        worker.communicate(timeout=0.5)
