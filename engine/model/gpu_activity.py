"""The readings that are taken only for someone who is looking. What is unknown is None."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpudeck.engine.model.gpu import Gpu, GpuProcess
from gpudeck.engine.model.job import iso_time


class ListedProcess(NamedTuple):
    """A process on one GPU or, in a tree, a relative of one. Secrets are already masked."""

    pid: int
    gpu: str | None  # the GPU's label; None for a relative
    gpu_memory: int | None = None
    sm: int | None = None  # the share of time in which it had a kernel running, in percent
    job: str | None = None  # what names its job in a command, such as `12` or `pid:8123`
    user: str | None = None
    command_line: str | None = None
    identity: str | None = None  # tells it from a later process with its pid; None if it is hidden
    own: bool = False  # it is the user's
    parent: int | None = None
    started_at: float | None = None
    cpu: float | None = None  # in percent of one core
    host_memory: int | None = None
    stopped: bool = False

    @property
    def job_name(self) -> str:
        """What the queue calls its job, or "" if it has none."""
        return f"#{self.job}" if self.job and self.job.isdecimal() else self.job or ""

    @classmethod
    def as_reported(cls, gpu: Gpu, process: GpuProcess) -> "ListedProcess":
        """Describe a process with no more than a sample of its GPU says."""
        job = None if process.job is None else str(process.job)
        return cls(process.pid, gpu.label, process.memory, None, job, process.user, process.command)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `gpus --json` adds to those of a `GpuProcess`."""
        names = "command_line", "sm", "cpu", "host_memory", "parent", "own"
        fields = {name: getattr(self, name) for name in names}
        return {**fields, "job_ref": self.job, "started_at": iso_time(self.started_at)}


class GpuSensors(NamedTuple):
    """What a whole GPU reports beyond what the queue needs. Clocks are in MHz."""

    sm_clock: int | None = None
    sm_clock_max: int | None = None
    memory_clock: int | None = None
    memory_clock_max: int | None = None
    fan: int | None = None  # in percent
    memory_bandwidth: int | None = None  # the share of time in which memory was read or written
    ecc_corrected: int | None = None  # both since the driver was loaded
    ecc_uncorrected: int | None = None
    mode: str | None = None  # the compute mode: "default", "exclusive" or "prohibited"
    performance_state: int | None = None  # from 0, the fastest, to 15


class HostLoad(NamedTuple):
    """How busy the whole machine's processors are."""

    cpu: float | None  # in percent of all of them
    cpus: int
    load: tuple[float, float, float]  # over 1, 5 and 15 minutes


class GpuActivity(NamedTuple):
    """One look at what runs on the GPUs."""

    time: float
    processes: tuple[ListedProcess, ...] = ()
    sensors: Mapping[int, GpuSensors] = {}  # by the GPU's index
    host: HostLoad | None = None
