"""Judges the processes that are still running when a job's command has succeeded."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Mapping, Sequence

from gpudeck.engine.probes.processes import TICKS, Process, bytes_moved, command_of
from gpudeck.engine.probes.programs import FILTERS, SHELLS

IDLE_CPU = 0.05  # of one core
_IDLE_BYTES = 100_000  # a second
# These serve the work, and never end by themselves or have nothing left to do.
_HELPER = re.compile(
    r"(^|[/ ])(nvidia-smi|nvitop|gpustat|tensorboard|watch|h?top|[dv]m?stat|iostat|Xvfb|ssh-agent"
    r"|gpg-agent|nvidia-cuda-mps-\w+|torch_shm_manager|raylet|gcs_server|wandb-core)( |$)"
    r"|multiprocessing\.(resource_tracker|forkserver|spawn)|compile_worker|joblib\.externals"
    r"|tensorboard[._]|^ray::|/ray/|wandb-service"
)
_ENDED_ON_PURPOSE = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)


class BackgroundWork:
    """Follows what a command such as `nohup python train.py &` has left behind."""

    def __init__(self) -> None:
        self.working: list[Process] = []  # those that are to be waited for
        self._names: dict[int, str] = {}  # of every process that was once among them, by pid
        self._since = time.monotonic()  # when they were last found to be at work
        self._used: dict[int, tuple[int, int]] = {}  # CPU ticks and bytes, at the last look
        self._ticks = self._bytes = 0  # since they were last found to be at work

    @property
    def names(self) -> str:
        return ", ".join(sorted({process.name for process in self.working}))

    def look(self, members: Sequence[Process]) -> None:
        parents, self.working = {process.parent for process in members}, []
        for process in members:
            if process.name in FILTERS or _HELPER.search(" ".join(command_of(process.pid)[:4])):
                self._names.pop(process.pid, None)
                continue
            self._names[process.pid] = process.name
            if not (process.name in SHELLS and process.pid in parents):
                self.working.append(process)
        used = {process.pid: (process.ticks, bytes_moved(process.pid)) for process in self.working}
        for pid, (ticks, count) in used.items():
            before = self._used.get(pid, (ticks, count))
            self._ticks += ticks - before[0]
            self._bytes += count - before[1]
        self._used = used

    def idle_for(self, seconds: float, *, progressed: bool) -> bool:
        """Whether they have done next to nothing for this long. Printing alone is not work."""
        busy = self._ticks > IDLE_CPU * TICKS * seconds or self._bytes > _IDLE_BYTES * seconds
        if busy or progressed:
            self._since, self._ticks, self._bytes = time.monotonic(), 0, 0
        return time.monotonic() - self._since >= seconds

    def failure(self, statuses: Mapping[int, int]) -> tuple[str, int] | None:
        """Return the name and exit code of the first that failed, from their wait statuses."""
        for pid, status in statuses.items():
            code = os.waitstatus_to_exitcode(status)
            number = -code if code < 0 else code - 128
            if code and pid in self._names and number not in _ENDED_ON_PURPOSE:
                return self._names[pid], code
        return None
