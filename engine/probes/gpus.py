"""Samples the machine's GPUs, real or simulated, within a bounded time."""

from __future__ import annotations

import json
import os
import re
import select
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.memory import system_memory
from gpudeck.common.units import parse_size
from gpudeck.engine.model.gpu import Gpu, GpuProcess, GpuReport
from gpudeck.engine.probes.cuda_order import with_cuda_names
from gpudeck.engine.probes.nvml_driver import SILENT, new_process_problem
from gpudeck.engine.probes.processes import PROBE_MODULE
from gpudeck.engine.probes.worker import end_worker, start_worker

START_TIMEOUT = 15.0  # while someone waits at a prompt
WAKE_TIMEOUT = 90.0  # without persistence mode, eight GPUs can take half a minute to wake
GPU_TIMEOUT = 4.0
RETRY_AFTER = 30.0  # for a driver that failed
FIRST_REST, LONGEST_REST = 10.0, 120.0  # for a hung GPU, doubling with each try
_PATIENT_TRY = 5  # one try in so many allows a driver that went silent the time to wake


class _Hang(NamedTuple):
    """Holds what keeps a GPU that did not answer from being asked again."""

    worker: subprocess.Popen[bytes]  # it cannot die while its call is stuck in the kernel
    since: float
    rest: float

    def lasts(self, now: float) -> bool:
        return now < self.since + self.rest or self.worker.poll() is None


class GpuProbe:
    """Samples the GPUs through a worker process, which is killed if the driver hangs.

    `patience` is the time allowed for a new worker's first sample. `known` are the GPUs that
    another probe has seen, which are then listed by name if they are lost. Use it from one thread
    at a time.
    """

    def __init__(
        self,
        simulate: str | None = None,
        *,
        patience: float = START_TIMEOUT,
        known: Iterable[Gpu] = (),
    ) -> None:
        self._patience = patience
        self._simulated = simulated_gpus(simulate) if simulate else None
        self._worker: subprocess.Popen[bytes] | None = None
        self._buffer = b""
        self._hung: dict[int, _Hang] = {}  # by index, until it answers
        self._silenced: subprocess.Popen[bytes] | None = None  # by a driver that hung as a whole
        self._silent_tries = 0
        # By UUID, as each was when it last worked.
        self._known = {gpu.uuid: gpu for gpu in known if not gpu.uuid.startswith("unknown-")}
        self._failure: GpuReport | None = None
        self._checked = 0.0
        self._refusal: str | None = None  # what a new process was told then

    def sample(self, *, check: bool = False) -> GpuReport:
        """Read every GPU. The report's time is when this began, so nothing in it is older.

        With `check`, also find out whether a new process, such as a job, could use the driver.
        """
        now = time.time()
        if self._simulated is not None:
            return GpuReport(now, self._simulated, "simulated", checked=now)
        if self._failure and not (check or self._known) and now < self._failure.time + RETRY_AFTER:
            return self._failure._replace(time=now)
        if self._failure and self._silenced and self._silenced.poll() is None:
            # Every further worker would stay too, and fill the memory overnight.
            return self._failure._replace(time=now, checked=now)
        while (report := self._ask_worker(now)) is None:
            pass  # one more GPU is marked as hung each time
        is_silent = report.problem == SILENT
        self._silenced = self._worker if is_silent else None
        self._silent_tries = self._silent_tries + 1 if is_silent and self._known else 0
        if report.problem:
            self.close()
            known = self._known.values() if is_silent else ()  # for their jobs
            gpus = with_cuda_names([_failing(gpu, "does not answer") for gpu in known], {}, ())
            self._failure = report._replace(gpus=gpus, checked=now)
            return self._failure
        self._failure = None
        if self._checked != now and (
            check or (self._refusal and now > self._checked + RETRY_AFTER)
        ):
            self._checked, self._refusal = now, new_process_problem(self._patience or GPU_TIMEOUT)
        refusal = self._refusal
        return report._replace(problem=refusal, broken=bool(refusal), checked=self._checked)

    def close(self) -> None:
        """End the worker. The next sample starts another."""
        if worker := self._worker:
            self._worker, self._buffer = None, b""
            end_worker(worker)

    def _ask_worker(self, now: float) -> GpuReport | None:
        """Return a report, or None after marking a GPU that did not answer as hung."""
        # The driver wakes a GPU when it starts or when that GPU is first asked for, by version.
        is_patient = self._worker is None and self._silent_tries % _PATIENT_TRY == 0
        awake_by = time.monotonic() + (self._patience if is_patient else 0)
        skipped = [index for index, hang in self._hung.items() if hang.lasts(now)]
        if self._worker is None:
            self._checked, self._refusal = now, None
            self._worker = start_worker(PROBE_MODULE)
        assert self._worker.stdin
        with suppress(BrokenPipeError):
            self._worker.stdin.write(json.dumps(skipped).encode() + b"\n")
        head = self._receive(max(START_TIMEOUT, awake_by - time.monotonic()))
        head = head or {"problem": SILENT, "broken": True}
        if "problem" in head:
            return GpuReport(now, problem=head["problem"], broken=head["broken"])
        entries: list[dict[str, Any]] = []
        for index in range(head["count"]):
            waking = 0 if index in self._hung else awake_by - time.monotonic()
            if (message := self._receive(max(GPU_TIMEOUT, waking))) is None:
                if index in skipped:
                    return GpuReport(now, problem=SILENT, broken=True)
                rest = 2 * self._hung[index].rest if index in self._hung else FIRST_REST
                self._hung[index] = _Hang(self._worker, time.time(), min(rest, LONGEST_REST))
                self.close()
                return None
            if message["gpus"]:
                self._hung.pop(index, None)
            entries += message["gpus"] or [{"index": index, "error": "does not answer"}]
        gpus = self._gpus_of(entries)
        problem = None if gpus else "The NVIDIA driver sees no GPUs."
        return GpuReport(now, gpus, head["driver"], problem)

    def _gpus_of(self, entries: list[dict[str, Any]]) -> tuple[Gpu, ...]:
        buses = {entry["index"]: entry["bus"] for entry in entries if "bus" in entry}
        indices = {bus: index for index, bus in buses.items()}
        present = {entry.get("uuid") for entry in entries}
        gpus = {gpu.uuid: gpu for e in entries for gpu in self._decode(e, indices, present)}
        # A driver that starts anew leaves out a GPU that it has lost, whose jobs must hear of it.
        gone = [g for g in self._known.values() if g.uuid not in gpus and g.mig is None]
        gpus.update({gpu.uuid: _failing(gpu, "has fallen off the bus") for gpu in gone})
        self._known = {uuid: gpu for uuid, gpu in self._known.items() if uuid in gpus}
        self._known.update({uuid: gpu for uuid, gpu in gpus.items() if not gpu.error})
        forbidden = {entry["index"] for entry in entries if entry.get("forbidden")}
        return with_cuda_names(list(gpus.values()), buses, forbidden)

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

    def _decode(
        self, entry: dict[str, Any], indices: dict[str, int], present: set[str | None]
    ) -> list[Gpu]:
        # A GPU that cannot say who it is keeps its identity, and so its jobs.
        index, uuid = entry["index"], entry.get("uuid")
        known = [g for g in self._known.values() if g.index == index and g.uuid not in present]
        before = [self._known[uuid]] if uuid in self._known else known
        if before and "error" in entry and "mig" not in entry:
            return [_failing(gpu, entry["error"]) for gpu in before]
        if known and known[0].uuid.startswith("unknown-"):
            uuid = None
        links = entry.get("links", ())
        fields = {
            **{name: value for name, value in entry.items() if name in Gpu._fields},
            "uuid": uuid or (known[0].uuid if known else f"unknown-{index}"),
            "name": entry.get("name") or "Unknown GPU",
            "throttling": tuple(entry.get("throttling", ())),
            "nvlink": tuple(indices[bus] for bus in links if bus in indices),
            "processes": tuple(GpuProcess(**process) for process in entry.get("processes", ())),
        }
        if entry.get("unified"):
            memory = system_memory()
            fields.update(memory_total=memory.total, memory_used=memory.used)
        return [Gpu(**fields)]


def _failing(gpu: Gpu, error: str) -> Gpu:
    """Return a GPU with what does not change about it, and no readings."""
    kept = "memory_total", "memory_reserved", "mig", "capability", "speed"
    return Gpu(*gpu[:3], error=error, **{name: getattr(gpu, name) for name in kept})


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
        Gpu(index, f"GPU-simulated-{index:02}", "Simulated GPU", True, size, 0)._replace(
            ordinal=index, cuda_name=str(index)
        )
        for index in range(int(match[1]))
    )
