"""Samples the machine's GPUs, real or simulated, within a bounded time."""

from __future__ import annotations

import json
import os
import re
import select
import subprocess
import time
from contextlib import suppress
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.memory import system_memory
from gpudeck.common.units import parse_size
from gpudeck.engine.model.gpu import Gpu, GpuProcess, GpuReport
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.probes.processes import PROBE_MODULE

START_TIMEOUT = 15.0  # while someone waits at a prompt
WAKE_TIMEOUT = 90.0  # without persistence mode, eight GPUs can take half a minute to wake
GPU_TIMEOUT = 4.0
RETRY_AFTER = 30.0  # for a driver that failed; a hung GPU is left ten times as long


class GpuProbe:
    """Samples the GPUs through a worker process, which is killed if the driver hangs.

    `patience` is the time allowed for a new worker's first sample. Use it from one thread at a
    time.
    """

    def __init__(self, simulate: str | None = None, *, patience: float = START_TIMEOUT) -> None:
        self._patience = patience
        self._simulated = simulated_gpus(simulate) if simulate else None
        self._worker: subprocess.Popen[bytes] | None = None
        self._buffer = b""
        self._hung: dict[int, float] = {}  # when to try each again
        self._known: dict[int, tuple[Gpu, ...]] = {}
        self._failure: GpuReport | None = None

    def sample(self) -> GpuReport:
        """Read every GPU. The report's time is when this began, so nothing in it is older."""
        now = time.time()
        if self._simulated is not None:
            return GpuReport(now, self._simulated, "simulated")
        if self._failure and now < self._failure.time + (RETRY_AFTER if not self._known else 0):
            return self._failure._replace(time=now)
        self._hung = {index: until for index, until in self._hung.items() if until > now}
        while (report := self._ask_worker(now)) is None:
            pass  # one more GPU is marked as hung each time
        self._failure = report if report.problem else None
        return report

    def close(self) -> None:
        """End the worker. The next sample starts another."""
        if worker := self._worker:
            self._worker, self._buffer = None, b""
            worker.kill()
            with suppress(subprocess.TimeoutExpired, OSError):  # stuck in the driver, it cannot die
                worker.communicate(timeout=0.5)

    def _ask_worker(self, now: float) -> GpuReport | None:
        """Return a report, or None after marking a GPU that did not answer as hung."""
        # The driver wakes a GPU when it starts or when that GPU is first asked for, by version.
        awake_by = time.monotonic() + (0 if self._worker else self._patience)
        if self._worker is None:
            self._worker = subprocess.Popen(
                module_command(PROBE_MODULE),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )
        assert self._worker.stdin
        with suppress(BrokenPipeError):
            self._worker.stdin.write(json.dumps(list(self._hung)).encode() + b"\n")
        head = self._receive(max(START_TIMEOUT, awake_by - time.monotonic()))
        head = head or {"problem": "The NVIDIA driver does not answer.", "broken": True}
        if "problem" in head:
            self.close()
            return GpuReport(now, problem=head["problem"], broken=head["broken"])
        entries: list[dict[str, Any]] = []
        for index in range(head["count"]):
            if (message := self._receive(max(GPU_TIMEOUT, awake_by - time.monotonic()))) is None:
                self.close()
                if index in self._hung:
                    return GpuReport(now, problem="The NVIDIA driver hangs.", broken=True)
                self._hung[index] = now + RETRY_AFTER * 10
                return None
            entries += message["gpus"] or [{"index": index, "error": "does not answer"}]
        buses = {e["nvlink"]["bus"]: e["index"] for e in entries if "nvlink" in e}
        gpus = tuple(gpu for entry in entries for gpu in self._decode(entry, buses))
        for index in {gpu.index for gpu in gpus if not gpu.error}:
            self._known[index] = tuple(gpu for gpu in gpus if gpu.index == index)
        problem = None if gpus else "The NVIDIA driver sees no GPUs."
        return GpuReport(now, gpus, head["driver"], problem)

    def _receive(self, timeout: float) -> dict[str, Any] | None:
        assert self._worker and self._worker.stdout
        while b"\n" not in self._buffer:
            poller = select.poll()
            poller.register(self._worker.stdout, select.POLLIN)
            if not poller.poll(timeout * 1000):
                return None
            if not (data := os.read(self._worker.stdout.fileno(), 1 << 16)):
                return None
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: dict[str, Any] = json.loads(line)
        return message

    def _decode(self, entry: dict[str, Any], buses: dict[str, int]) -> list[Gpu]:
        index = entry["index"]
        if "error" in entry and index in self._known:  # it keeps its identity, and so its jobs
            return [
                Gpu(index, g.uuid, g.name, memory_total=g.memory_total, mig=g.mig)._replace(
                    error=entry["error"]
                )
                for g in self._known[index]
            ]
        links = entry.get("nvlink", {}).get("links", ())
        fields = {
            **entry,
            "uuid": entry.get("uuid") or f"unknown-{index}",
            "name": entry.get("name") or "Unknown GPU",
            "throttling": tuple(entry.get("throttling", ())),
            "nvlink": tuple(buses[bus] for bus in links if bus in buses),
            "processes": tuple(GpuProcess(**process) for process in entry.get("processes", ())),
        }
        if entry.get("unified"):
            memory = system_memory()
            fields.update(memory_total=memory.total, memory_used=memory.used)
        return [Gpu(**fields)]


def simulated_gpus(description: str) -> tuple[Gpu, ...]:
    """Return the GPUs that a text such as `4x24GiB` describes."""
    match = re.fullmatch(r"(\d{1,2})(?:x(.+))?", description.strip().lower())
    try:
        size = parse_size(match[2] or "24G") if match else 0
    except ValueError:
        size = 0
    if not (match and size):
        raise UserError(f"GPUDECK_SIMULATE is '{description}'. Write it like 4x24GiB.")
    return tuple(
        Gpu(index, f"GPU-simulated-{index:02}", "Simulated GPU", True, size, 0)
        for index in range(int(match[1]))
    )
