"""The memory that an attempt used over time. Sizes are bytes; times are seconds since the epoch."""

from __future__ import annotations

from typing import NamedTuple


class Sample(NamedTuple):
    """The memory that an attempt used at one time."""

    time: float
    memory: int  # the whole process tree, with shared pages counted once
    gpu_memory: int | None  # over all its GPUs, as the driver sees it
    stage: str | None


class StagePeak(NamedTuple):
    """The most memory that an attempt used in one stage."""

    stage: str | None
    start: float
    memory: int
    gpu_memory: int | None


class Usage(NamedTuple):
    """An attempt's memory over time and by stage, and the space on its disk."""

    samples: tuple[Sample, ...] = ()  # oldest first; thinned to a few hundred, keeping peaks
    stages: tuple[StagePeak, ...] = ()  # one per stage name, in order of first start
    # The job's own last report, from its framework's allocator.
    gpu_allocated: int | None = None
    gpu_reserved: int | None = None
    gpu_total: int | None = None
    # The file system that holds the job's output, or else its folder.
    disk_free: int | None = None
    disk_total: int | None = None
