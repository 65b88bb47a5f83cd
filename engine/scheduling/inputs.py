"""What the scheduler is given: the machine, the running jobs and the waiting ones."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.model.gpu import Gpu, names_gpu


class Slot(NamedTuple):
    """A GPU or MIG slice that the settings let us use."""

    uuid: str
    index: int  # type: ignore[assignment]  # hides tuple.index
    name: str
    total: int | None = None  # its memory, less what the driver keeps
    room: int = 0  # its memory, less what other people use
    closed: str | None = None  # why no job may start on it; follows "GPU 3 "
    busy: str | None = None  # why only jobs that share may
    mig: int | None = None  # the slice's number
    nvlink: tuple[int, ...] = ()
    opening: bool = False  # closed only for a moment, so it is worth waiting for
    way_out: str | None = None  # what the user can do about `closed` or `busy`
    exclusive: bool = False  # it admits one process at a time
    doubted: bool = False  # it has had errors, or failed a job
    display: bool = False
    ordinal: int | None = None
    speed: tuple[int, int] = (0, 0)  # its cores times its clock, and its compute capability

    @classmethod
    def of(cls, gpu: Gpu) -> "Slot":
        """Return the slot with what does not change about its GPU."""
        total = gpu.memory_total and gpu.memory_total - (gpu.memory_reserved or 0)
        speed = gpu.speed or 0, gpu.capability or 0
        return cls(
            gpu.uuid, gpu.index, gpu.name, total, mig=gpu.mig, ordinal=gpu.ordinal, speed=speed
        )

    @property
    def label(self) -> str:
        return str(self.index) if self.mig is None else f"{self.index}:{self.mig}"

    def named_by(self, ids: Iterable[str]) -> bool:
        """Say whether any of these names the GPU, by its label, its index or its UUID."""
        label = self.label
        return any(names_gpu(name, label, self.uuid) for name in ids)


class Machine(NamedTuple):
    """Holds the resources that the scheduler may hand out, and the limits on them."""

    slots: tuple[Slot, ...]
    cpus: int
    memory: int  # what our jobs may use, after what other people do
    cpu_jobs: int  # the most jobs at once that reserve neither GPUs nor CPUs
    limits: Mapping[str, int] = {}  # on GPUs held at once, by group; "" is the whole deck
    problem: str | None = None  # why there are no slots


class Demand(NamedTuple):
    """What a job needs. Jobs with equal demands get the same answer, which keeps a pass fast."""

    gpus: int = 0
    gpu_memory: int | None = None
    gpu_type: str | None = None
    gpu_ids: tuple[str, ...] | None = None
    visible: tuple[str, ...] | None = None
    cpus: int = 0
    memory: int = 0
    locks: tuple[str, ...] = ()
    group: str | None = None
    time: float | None = None
    array: tuple[str, int] | None = None  # its array, and how many tasks of it may run at once
    avoid: tuple[str, ...] = ()  # the UUIDs of GPUs that may have made it fail

    @classmethod
    def of(cls, spec: Spec) -> "Demand":
        o, task = spec.options, spec.script and spec.script.task
        return cls(
            gpus=o.gpus or 0,
            gpu_memory=o.gpu_memory,
            gpu_type=o.gpu_type,
            gpu_ids=o.gpu_ids,
            visible=spec.visible,
            cpus=o.cpus or 0,
            memory=o.memory or 0,
            locks=o.lock,
            group=o.group,
            time=o.time,
            array=(task.array, task.limit) if task and task.limit else None,
        )

    def accepts(self, slot: Slot) -> bool:
        """Say whether this GPU could ever serve the job."""
        if self.gpu_type is not None:
            from fnmatch import fnmatchcase

            if not fnmatchcase(slot.name.lower(), f"*{self.gpu_type.lower()}*"):
                return False
        return (
            (self.gpu_ids is None or slot.named_by(self.gpu_ids))
            and (self.visible is None or slot.named_by(self.visible))
            and (slot.mig is None or self.gpus <= 1)  # a process can use only one slice
            and not (self.gpu_memory and slot.total and self.gpu_memory > slot.total)
        )


class WaitingJob(NamedTuple):
    """A job that is ready to start, as the scheduler sees it."""

    id: int
    priority: int
    demand: Demand
    since: float = 0.0


class RunningJob(NamedTuple):
    """A job that holds resources, as the scheduler sees it."""

    id: int
    priority: int
    demand: Demand
    uuids: tuple[str, ...]
    since: float = 0.0
    ends_at: float | None = None  # from --time or the run's ETA
    preemptible: bool = False
    stopping: bool = False
    memory: int = 0  # in use now
    gpu_memory: Mapping[str, int] = {}  # in use now, by UUID
