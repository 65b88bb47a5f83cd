"""GPUs and who holds them. Sizes are bytes; what the driver does not say is None."""

from typing import Any, NamedTuple

from gpudeck.engine.model.run import from_fields


class GpuProcess(NamedTuple):
    """A process that the driver lists on a GPU."""

    pid: int
    memory: int | None
    user: str | None = None  # None where a container hides the process
    command: str | None = None  # the program's name, without arguments
    job: int | None = None  # None for someone else's process
    graphics: bool = False


class Gpu(NamedTuple):
    """A whole GPU, or one MIG slice of one."""

    index: int  # type: ignore[assignment]  # hides tuple.index
    uuid: str
    name: str
    simulated: bool = False
    memory_total: int | None = None
    memory_used: int | None = None
    utilization: int | None = None
    temperature: int | None = None
    power: float | None = None
    power_limit: float | None = None
    throttling: tuple[str, ...] = ()  # such as "thermal" or "power cap"
    unified: bool = False  # its memory is the system's
    mig: int | None = None  # the slice's number within GPU `index`
    nvlink: tuple[int, ...] = ()  # the indices of its NVLink neighbours
    processes: tuple[GpuProcess, ...] = ()
    error: str | None = None
    # The rest is the deck's view.
    jobs: tuple[int, ...] = ()
    reserved: int | None = None  # what those jobs were given; all of it, for a whole-GPU job
    available: bool = False  # a whole-GPU job could start on it now
    reason: str | None = None  # why it could not, unless our own jobs are the reason

    @property
    def label(self) -> str:
        return str(self.index) if self.mig is None else f"{self.index}:{self.mig}"

    @property
    def foreign(self) -> tuple[GpuProcess, ...]:
        """The processes on it that belong to no job of this deck."""
        return tuple(process for process in self.processes if process.job is None)

    def to_json(self) -> dict[str, Any]:
        return {
            **self._asdict(),
            "processes": [process._asdict() for process in self.processes],
            "foreign": [{"pid": p.pid, "user": p.user, "memory": p.memory} for p in self.foreign],
        }


class GpuReport(NamedTuple):
    """One sample of all of a machine's GPUs."""

    time: float
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    problem: str | None = None  # a sentence that says why there are no GPUs
    broken: bool = False  # there is a driver, and it does not work

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "gpus": [gpu.to_json() for gpu in self.gpus]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "GpuReport":
        gpus = []
        for gpu in data["gpus"]:
            fields = {k: tuple(v) if isinstance(v, list) else v for k, v in gpu.items()}
            fields["processes"] = tuple(from_fields(GpuProcess, p) for p in gpu["processes"])
            gpus.append(from_fields(Gpu, fields))
        report: GpuReport = from_fields(cls, {**data, "gpus": tuple(gpus)})
        return report
