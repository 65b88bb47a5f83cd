"""Writes and reads an attempt's `usage` file of `[time, memory, GPU memory, stage]` lines."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gpudeck.engine.model.usage import Sample, StagePeak, Usage

SAMPLES = 400  # as many as a wide terminal can draw


class UsageWriter:
    """Writes the peak of each period. Periods lengthen, so a week takes a few thousand lines."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._first: float | None = None
        self._written = 0.0
        self._pending: Sample | None = None

    def add(self, now: float, memory: int, gpu_memory: int | None, stage: str | None) -> None:
        self._first = now if self._first is None else self._first
        sample = Sample(round(now, 2), memory, gpu_memory, stage)
        if self._pending and self._pending.stage != stage:
            self.flush()
        self._pending = _merged(self._pending, sample) if self._pending else sample
        if now - self._written >= min(120.0, (now - self._first) / SAMPLES):
            self._written = now
            self.flush()

    def flush(self) -> None:
        if sample := self._pending:
            self._pending = None
            with suppress(OSError), open(self._path, "a") as file:  # as on a full disk
                file.write(json.dumps(sample) + "\n")


class UsageReader:
    """Builds an attempt's memory timeline, reading only what was added since the last call."""

    def __init__(self, usage: str, events: str) -> None:
        self._offsets = {usage: 0, events: 0}
        self._usage, self._events = usage, events
        self._samples: list[Sample] = []
        self._stages: dict[str | None, StagePeak] = {}
        self._allocator: dict[str, int] = {}

    def read(self) -> Usage:
        for row in self._new_lines(self._usage, b"["):
            self._samples.append(sample := Sample(*row[:4]))
            self._note(sample)
        # The job's own reports catch stages that are shorter than our sampling interval.
        for event in self._new_lines(self._events, b'"gpu_', b'"memory"'):
            if not isinstance(event, dict):
                continue
            sizes = {key: size for key, size in event.items() if type(size) is int}
            wanted = ("gpu_allocated", "gpu_reserved", "gpu_total")
            self._allocator.update({key: sizes[key] for key in wanted if key in sizes})
            stage, when = event.get("stage"), event.get("time")
            if "memory" in sizes and isinstance(stage, str) and isinstance(when, int | float):
                self._note(Sample(when, sizes["memory"], None, stage))
        stages = tuple(sorted(self._stages.values(), key=lambda peak: peak.start))
        return Usage(_thinned(self._samples), stages)._replace(**self._allocator)  # type: ignore[arg-type]

    def _note(self, sample: Sample) -> None:
        known = self._stages.get(sample.stage)
        if known:
            earlier = Sample(known.start, known.memory, known.gpu_memory, known.stage)
            sample = _merged(earlier, sample)._replace(time=min(known.start, sample.time))
        self._stages[sample.stage] = StagePeak(sample.stage, *sample[:3])

    def _new_lines(self, path: str, *markers: bytes) -> Iterator[Any]:
        if not os.path.exists(path):
            return
        with open(path, "rb") as file:
            file.seek(self._offsets[path])
            while (line := file.readline(1 << 20)).endswith(b"\n") or len(line) == 1 << 20:
                self._offsets[path] += len(line)
                if any(marker in line for marker in markers):
                    try:
                        yield json.loads(line)
                    except (ValueError, RecursionError):
                        continue


def _merged(first: Sample, second: Sample) -> Sample:
    gpu_memory = max(first.gpu_memory or 0, second.gpu_memory or 0) or None
    return second._replace(memory=max(first.memory, second.memory), gpu_memory=gpu_memory)


def _thinned(samples: list[Sample]) -> tuple[Sample, ...]:
    if len(samples) <= SAMPLES:
        return tuple(samples)
    width = (samples[-1].time - samples[0].time) / (SAMPLES - 1) or 1.0
    buckets: dict[int, Sample] = {}
    for sample in samples:
        bucket = int((sample.time - samples[0].time) / width)
        buckets[bucket] = _merged(buckets[bucket], sample) if bucket in buckets else sample
    return tuple(buckets.values())
