"""What a job used. Sizes are bytes, and times are seconds since the epoch."""

from __future__ import annotations

from typing import NamedTuple

from gpudeck.common.units import format_duration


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


class Consumption(NamedTuple):
    """What a job has used of its GPUs and CPUs, over all of its attempts."""

    gpu_seconds: float = 0.0  # a GPU that two jobs share counts half for each
    idle_gpu_seconds: float | None = None
    gpu_utilization: float | None = None  # the mean, in percent
    cpu_cores: float | None = None  # the mean

    def phrases(self) -> list[str]:
        """Describe what is known of it, in a few words for each figure."""
        phrases = []
        if self.gpu_seconds:
            idle = self.idle_gpu_seconds
            waste = f" ({idle / self.gpu_seconds:.0%} idle)" if idle else ""
            phrases.append(f"{format_duration(self.gpu_seconds)} of GPU time{waste}")
        if self.gpu_utilization is not None:
            phrases.append(f"{self.gpu_utilization:.0f}% GPU utilisation")
        if self.cpu_cores is not None:
            phrases.append(f"{self.cpu_cores:.1f} CPU cores")
        return phrases
