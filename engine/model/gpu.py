"""GPUs and who holds them. Sizes are bytes; what the driver does not say is None."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.engine.model.run import from_fields


def names_gpu(name: str, label: str, uuid: str) -> bool:
    """Say whether a name is a GPU's label, its index, or the start of its UUID."""
    return name in (label, label.partition(":")[0]) or (len(name) > 4 and uuid.startswith(name))


class GpuProcess(NamedTuple):
    """A process that the driver lists on a GPU."""

    pid: int
    memory: int | None
    user: str | None = None  # None where a container hides the process
    command: str | None = None  # the program's name, without arguments
    job: int | None = None  # None for someone else's process
    graphics: bool = False  # it only draws
    type: str = "compute"  # or "graphics", "compute+graphics" or "mps"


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
    error: str | None = None  # why it cannot work; like `fault` and `reason`, it follows "GPU 3 "
    fault: str | None = None  # why it is not to be trusted, until the user puts it back
    xid: str | None = None  # the last hardware fault that the driver announced, in words
    caution: str | None = None  # why it is the last choice
    ecc_errors: int | None = None  # uncorrectable ones, since the driver was loaded
    compute_mode: str | None = None  # "default", "exclusive" or "prohibited"
    memory_reserved: int | None = None  # by the driver; neither used nor free
    capability: int | None = None  # 86 for compute capability 8.6
    display: bool = False  # it drives a screen
    windows: bool = False  # Windows shares it, as under WSL
    speed: int | None = None  # cores times clock, by which CUDA orders unlike cards
    ordinal: int | None = None  # its place in CUDA's PCI_BUS_ID order; None if closed to us
    cuda_name: str | None = None  # what surely names it in CUDA_VISIBLE_DEVICES
    # The rest is the deck's view.
    jobs: tuple[int, ...] = ()
    reserved: int | None = None  # what those jobs were given; all of it, for a whole-GPU job
    available: bool = False  # a whole-GPU job could start on it now
    reason: str | None = None  # why it could not, unless our own jobs are the reason
    set_aside: str | None = None  # why it gets no jobs until it is put back
    left_out: bool = False  # by `gpus` in the settings
    for_the_screen: bool = False  # a small display card, which a job gets only by asking for it
    crowded: bool = False  # someone who was not given it uses it, so its readings are theirs too
    way_out: str | None = None  # what the user can do about `reason`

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
    problem: str | None = None  # a sentence that says why no GPU can be used
    broken: bool = False  # there is a driver, and it does not work
    checked: float = 0.0  # when a new process last tried the driver

    def named(self, names: Iterable[str]) -> list[Gpu]:
        """Return the GPUs that these names stand for. Raise if one stands for none, or for two."""
        if not self.gpus:
            raise UserError(self.problem or "This machine has no GPUs.", key="gpu")
        chosen: dict[str, Gpu] = {}
        for name in names:
            found = [gpu for gpu in self.gpus if names_gpu(name, gpu.label, gpu.uuid)]
            if len({gpu.index for gpu in found}) != 1:
                labels = ", ".join(gpu.label for gpu in self.gpus)
                what = f"'{name}' begins several UUIDs" if found else f"There is no GPU {name}"
                raise UserError(f"{what}. This machine has {labels}.", key="gpu")
            chosen.update({gpu.uuid: gpu for gpu in found})
        return list(chosen.values())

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
