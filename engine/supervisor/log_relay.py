"""Carries a job's output to its log, so that a full disk costs some lines and not the job.

A job that wrote to the file itself would get an error from `print`. The relay is a `cat` that is
started again after each failed write. It belongs to neither the job nor its supervisor, so it
outlives whichever of them is killed, and it ends when the last writer is gone.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
from contextlib import suppress

from gpudeck.engine.probes.processes import RELAY_NAME

_PATIENCE = 10.0  # for a process outside the job that was handed its output
_PROGRAM = """trap '' HUP INT QUIT TERM USR1 USR2; exec 3<&0
{ until cat 2>/dev/null; do [ $? != 127 ] || exit; lost=yes; done; printf "$lost" >&2; } <&3 &"""


def start_relay(program: str, source: int, output: int, error: int) -> subprocess.Popen[bytes]:
    """Start a shell in a session of its own, under the name that keeps it out of every job."""
    return subprocess.Popen(
        ["/bin/sh", "-c", program, RELAY_NAME],
        stdin=source,
        stdout=output,
        stderr=error,
        cwd="/",
        env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
        start_new_session=True,
    )


class LogRelay:
    """Copies what is written to `input` into the log."""

    def __init__(self, log: str) -> None:
        source, self.input = os.pipe()
        self._report, report = os.pipe()
        with open(log, "ab") as file:
            self._starter = start_relay(_PROGRAM, source, file.fileno(), report)
        os.close(source)
        os.close(report)
        self._group = self._starter.pid

    def wait_until_apart(self) -> None:
        """Wait until it is no child of ours. Before that, a subreaper would adopt its process."""
        self._starter.wait()

    def wake(self) -> None:
        """Undo any SIGSTOP that it got, which would soon block the job."""
        if not select.select([self._report], [], [], 0)[0]:  # else its pid may be another's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, signal.SIGCONT)

    def close(self) -> bool:
        """Wait until all of the output is in the log, and say whether some of it was lost."""
        os.close(self.input)
        self.wake()
        with open(self._report, "rb", buffering=0) as report:
            return bool(select.select([report], [], [], _PATIENCE)[0] and report.read(8))
