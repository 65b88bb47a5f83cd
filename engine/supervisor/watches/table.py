"""Lists the watches that an attempt gets."""

from gpudeck.engine.jobs.record import Record
from gpudeck.engine.readers.params import command_params
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.supervisor.watches.disk import DiskWatch
from gpudeck.engine.supervisor.watches.gpu_fault import GpuFaultWatch
from gpudeck.engine.supervisor.watches.hung import HungWatch
from gpudeck.engine.supervisor.watches.loss_spike import LossSpikeWatch
from gpudeck.engine.supervisor.watches.memory_growth import MemoryGrowthWatch
from gpudeck.engine.supervisor.watches.slowdown import SlowdownWatch
from gpudeck.engine.supervisor.watches.starved import StarvedWatch
from gpudeck.engine.supervisor.watches.unused_gpu import UnusedGpuWatch
from gpudeck.engine.supervisor.watches.watch import Watch
from gpudeck.engine.supervisor.watches.wrong_gpu import WrongGpuWatch


def watches_for(record: Record, settings: Settings) -> list[Watch]:
    spec = record.spec
    watches: list[Watch] = [
        HungWatch(record.id, settings.hang_warning),
        DiskWatch(spec.backend or command_params(spec.command)),
        MemoryGrowthWatch(record.id, spec.options),
        StarvedWatch(record.id),
        LossSpikeWatch(),
        SlowdownWatch(),
        GpuFaultWatch(),
        WrongGpuWatch(record.id),
    ]
    if spec.terminal is None:  # a person at a shell leaves the GPU alone for most of the time
        watches.append(UnusedGpuWatch(record.id))
    return watches
