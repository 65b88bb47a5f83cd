"""Works out what a set of jobs leaves free, where another fits, and why it does not."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gpudeck.common.units import format_size, plural
from gpudeck.engine.scheduling.choice import choose, in_order, only_for_the_screen
from gpudeck.engine.scheduling.inputs import Demand, Machine, RunningJob, Slot


class ResourcePool:
    """Tracks what is left of a machine with some set of jobs on it."""

    def __init__(self, machine: Machine, jobs: Iterable[RunningJob] = ()) -> None:
        self.machine = machine
        self.cpus = machine.cpus
        self.memory = machine.memory
        self.cpu_jobs = machine.cpu_jobs
        self.locks: dict[str, int] = {}
        self.tasks: dict[str, int] = {}  # by array
        self.whole: set[str] = set()
        self.shared: dict[str, int] = {}  # bytes promised on each shared GPU
        self.held: dict[str, set[str]] = {name: set() for name in machine.limits}
        for job in jobs:
            self.add(job)

    def add(self, job: RunningJob) -> None:
        """Take a job's resources out of the pool."""
        demand = job.demand
        self.cpus -= demand.cpus
        # A reservation counts before it is allocated, and a job that outgrows it counts in full.
        self.memory -= max(demand.memory, job.memory)
        if not (demand.gpus or demand.cpus):
            self.cpu_jobs -= 1
        self.locks.update(dict.fromkeys(demand.locks, job.id))
        if demand.array:
            self.tasks[demand.array[0]] = self.tasks.get(demand.array[0], 0) + 1
        for uuid in job.uuids:
            if demand.gpu_memory:
                share = max(demand.gpu_memory, job.gpu_memory.get(uuid, 0))
                self.shared[uuid] = self.shared.get(uuid, 0) + share
            else:
                self.whole.add(uuid)
        for name in self._limits_on(demand):
            self.held[name].update(job.uuids)

    def place(self, demand: Demand, also: Sequence[ResourcePool] = ()) -> tuple[str, ...] | None:
        """Return the best GPUs for a job if it fits here and in the pools `also`, or else None."""
        pools = (self, *also)
        if any(pool._shortage(demand) for pool in pools):
            return None
        if not demand.gpus:
            return ()
        free: Sequence[Slot] = self.machine.slots
        for pool in pools:
            free = [slot for slot in free if pool.has_room(slot, demand)]
        if len(free) < demand.gpus:
            return None
        choices = [choose(free, demand, self._room)]
        if demand.gpu_memory:  # under a limit, GPUs that we hold already cost nothing
            for name in self._limits_on(demand):
                choices.append(sorted(free, key=lambda s: s.uuid not in self.held[name]))
        for choice in choices:
            uuids = tuple(s.uuid for s in in_order(choice[: demand.gpus], demand))
            if not any(pool._over_limit(demand, uuids) for pool in pools):
                return uuids
        return None

    def has_room(self, slot: Slot, demand: Demand) -> bool:
        """Say whether the job could start on this GPU now."""
        if slot.closed or slot.uuid in self.whole or not demand.accepts(slot):
            return False
        if slot.uuid in demand.avoid:
            return False
        alone = not slot.busy and slot.uuid not in self.shared
        if demand.gpu_memory is None:
            return alone and not only_for_the_screen(slot, demand, self.machine.slots)
        if slot.exclusive and not alone:
            return False
        return self._room(slot) >= demand.gpu_memory if slot.total else alone

    def why_not(self, demand: Demand) -> str | None:
        """Return why a job does not fit, or None if it does.

        The words stay the same while the cause does, since each change is a write.
        """
        if shortage := self._shortage(demand):
            return shortage
        if self.place(demand) is not None:
            return None
        slots = [slot for slot in self.machine.slots if demand.accepts(slot)]
        free = [slot for slot in slots if self.has_room(slot, demand)]
        if len(free) >= demand.gpus:
            return self._over_limit(demand, [slot.uuid for slot in free[: demand.gpus]])
        needs = f"needs {plural(demand.gpus, 'GPU')}"
        if demand.gpu_memory:
            needs += f" with {format_size(demand.gpu_memory)} free"
        if self.machine.problem:
            return f"{needs}; {self.machine.problem}"
        if len(slots) < demand.gpus:
            way_out = "change the job with `gpudeck edit`, or `gpus` in the settings"
            return f"{needs}; only {len(slots)} that we may use would suit it; {way_out}"
        obstacles = [
            (f"GPU {slot.label} {obstacle[0]}", obstacle[1])
            for slot in slots
            if slot not in free and slot.uuid not in self.whole
            if (obstacle := self._obstacle(slot, demand))
        ]
        causes: dict[str | None, list[str]] = {}  # by their way out
        for cause, way in obstacles[:2]:
            causes.setdefault(way, []).append(cause)
        notes = [note for way, each in causes.items() for note in (*each, way) if note]
        if others := len(obstacles[2:]):
            notes.append(f"`gpudeck gpus` explains {others} more")
        return "; ".join([f"{needs}, {len(free)} free", *notes])

    def _obstacle(self, slot: Slot, demand: Demand) -> tuple[str, str | None] | None:
        """Return what keeps a job off a GPU and the way out, or None if it is only our jobs."""
        if slot.closed or (slot.busy and (slot.exclusive or demand.gpu_memory is None)):
            return slot.closed or slot.busy or "", slot.way_out
        if slot.uuid in demand.avoid:
            way_out = f"`gpudeck edit` with --gpu-ids {slot.label} runs it there anyway"
            return "may have made it fail, so it is to be tried on another", way_out
        if demand.gpu_memory and slot.room < demand.gpu_memory:
            # In whole steps, since a desktop's memory changes all the time.
            room = format_size(max(0, slot.room) >> 29 << 29)
            return slot.busy or f"has little more than {room} free", "lower --gpu-memory"
        if slot.exclusive and slot.uuid in self.shared:
            return "admits one process at a time", "`nvidia-smi -c DEFAULT` lets jobs share it"
        if demand.gpu_memory is None and only_for_the_screen(slot, demand, self.machine.slots):
            return "is a small card for the screen", f"--gpu-ids {slot.label} uses it"
        return (slot.busy, None) if slot.busy else None

    def _shortage(self, demand: Demand) -> str | None:
        for lock in demand.locks:
            if lock in self.locks:
                return f"#{self.locks[lock]} holds the lock '{lock}'"
        if demand.array and self.tasks.get(demand.array[0], 0) >= demand.array[1]:
            return f"its array runs {plural(demand.array[1], 'task')} at a time"
        if demand.cpus and demand.cpus > self.cpus:
            return f"needs {plural(demand.cpus, 'CPU')}, {max(0, self.cpus)} free"
        if demand.memory and demand.memory > self.memory:
            return (
                f"needs {format_size(demand.memory)} of RAM, more than is free; or lower --memory"
            )
        if not (demand.gpus or demand.cpus) and self.cpu_jobs <= 0:
            most = self.machine.cpu_jobs
            return f"jobs without GPUs run {most} at a time (cpu_jobs in the settings)"
        return None

    def _limits_on(self, demand: Demand) -> list[str]:
        return [name for name in ("", demand.group) if name is not None and name in self.held]

    def _over_limit(self, demand: Demand, uuids: Sequence[str]) -> str | None:
        for name in self._limits_on(demand):
            if len(self.held[name].union(uuids)) > (limit := self.machine.limits[name]):
                whose = f"group '{name}'" if name else "the deck"
                return (
                    f"needs {plural(demand.gpus, 'GPU')}; {whose} holds "
                    f"{len(self.held[name])} and its limit is {limit} (see `gpudeck limit`)"
                )
        return None

    def _room(self, slot: Slot) -> int:
        return slot.room - self.shared.get(slot.uuid, 0)
