"""Asks for the readings that only a person needs, within a bounded time.

They have a worker of their own, so that a slow or hung call never costs the queue a sample.
"""

from __future__ import annotations

import json
import os
import select
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from gpudeck.engine.model.gpu_activity import GpuSensors
from gpudeck.engine.probes.worker import end_worker, start_worker

WORKER_MODULE = "gpudeck.engine.probes.nvml_details"
START_TIMEOUT = 15.0
GPU_TIMEOUT = 3.0
RETRY_AFTER = 60.0  # for a GPU that did not answer


class Details(NamedTuple):
    """The readings of the GPUs that gave them, by index."""

    sm: dict[int, dict[int, int]]  # by pid, for the processes that are not idle
    sensors: dict[int, GpuSensors]


class DetailsProbe:
    """Reads GPUs through a worker, which is killed if it hangs. Use it from one thread."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None
        self._silent_until: dict[int, float] = {}

    def read(self, indices: Sequence[int], *, sensors: bool) -> Details:
        """Read the SM use of each process on these GPUs, and with `sensors` their sensors."""
        found, now = Details({}, {}), time.monotonic()
        if not (wanted := [index for index in indices if self._silent_until.get(index, 0) <= now]):
            return found
        answers = self._ask({"gpus": wanted, "sensors": sensors})
        for index in wanted:
            if (answer := next(answers, None)) is None:
                self._silent_until[index] = time.monotonic() + RETRY_AFTER
                self.close()
                break
            if answer["sm"] is not None:
                found.sm[index] = {int(pid): share for pid, share in answer["sm"].items()}
            if answer["sensors"]:
                found.sensors[index] = GpuSensors(**answer["sensors"])
        return found

    def close(self) -> None:
        """End the worker. The next reading starts another."""
        if worker := self._worker:
            self._worker = None
            end_worker(worker)

    def _ask(self, question: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the worker's answers, until one is late."""
        timeout = GPU_TIMEOUT
        if self._worker is None or self._worker.poll() is not None:
            self.close()
            timeout = START_TIMEOUT
            self._worker = start_worker(WORKER_MODULE)
        assert self._worker.stdin and self._worker.stdout
        with suppress(BrokenPipeError):
            self._worker.stdin.write(json.dumps(question).encode() + b"\n")
        output, poller, unread = self._worker.stdout.fileno(), select.poll(), b""
        poller.register(output, select.POLLIN)
        while poller.poll(timeout * 1000) and (data := os.read(output, 1 << 16)):
            *lines, unread = (unread + data).split(b"\n")
            yield from map(json.loads, lines)
            timeout = GPU_TIMEOUT
