"""Tells our processes from other people's, and so which GPUs are free."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.gpu import Gpu, GpuProcess, GpuReport
from gpudeck.engine.probes import processes
from gpudeck.engine.scheduling.choice import only_for_the_screen
from gpudeck.engine.scheduling.inputs import Demand, Slot
from gpudeck.engine.scheduling.set_aside import Standings, with_standing
from gpudeck.engine.scheduling.strangers import is_exclusive, strangers_on
from gpudeck.engine.settings.config_file import Settings

LINGER = 5.0  # the driver may list an ended job's memory for a moment
STALE = 30.0  # no job starts on a GPU whose sample is older


class GpuHolder(NamedTuple):
    """A running attempt, and the GPUs that it was given."""

    job: int
    uuids: tuple[str, ...]
    share: int | None  # its --gpu-memory
    supervisor: processes.Process | None
    token: str


def holder_of(deck: DeckFolder, record: Record) -> GpuHolder:
    """Describe a job's latest attempt as a holder of GPUs."""
    supervisor = processes.find_by_identity(AttemptFolder.latest(deck, record).claimant())
    attempt, share = record.attempt, record.spec.options.gpu_memory
    return GpuHolder(record.id, attempt.uuids, share, supervisor, attempt.token)


class Occupancy:
    """Remembers, from one sample to the next, whose each process is and when others were seen."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {}
        self.seen: dict[str, float] = saved.get("seen", {})  # others' last use, by UUID
        self.arrived: dict[str, float] = saved.get("arrived", {})  # their newest process
        self._others_pids: dict[str, list[int]] = saved.get("strangers", {})
        self._held: dict[str, float] = {}  # when a job of ours was last on each GPU
        self._owners: dict[tuple[str, int], _Owner] = {}
        self._in_container = processes.in_container()

    def saved_state(self) -> dict[str, Any]:
        """Return what the next `Occupancy`, as in a new daemon, needs in order to carry on."""
        return {"seen": self.seen, "arrived": self.arrived, "strangers": self._others_pids}

    def release(self, uuids: Sequence[str], when: float) -> None:
        """Note that a job of ours has left these GPUs."""
        self._held.update(dict.fromkeys(uuids, when))

    def assess(
        self,
        report: GpuReport,
        holders: Sequence[GpuHolder],
        settings: Settings,
        now: float,
        standings: Standings | None = None,
    ) -> tuple[GpuReport, tuple[Slot, ...]]:
        """Return the report with owners and availability, and the GPUs that we may use."""
        listed = {(gpu.uuid, process.pid) for gpu in report.gpus for process in gpu.processes}
        self._owners = {key: owner for key, owner in self._owners.items() if key in listed}
        gpus, slots = [], []
        for gpu in report.gpus:
            here = [holder for holder in holders if gpu.uuid in holder.uuids]
            gpu = with_standing(gpu, standings or {})
            gpu, slot = self._assess(gpu, here, holders, settings, report, now)
            if settings.gpus is None or slot.named_by(settings.gpus):
                slots.append(slot)
                gpu = gpu._replace(reason=slot.closed or slot.busy, way_out=slot.way_out)
            else:
                gpu = gpu._replace(reason="is left out by `gpus` in the settings", left_out=True)
            gpus.append(with_holders(gpu, here))
        small = {s.uuid for s in slots if only_for_the_screen(s, Demand(gpus=1), slots)}
        marked = (gpu._replace(for_the_screen=gpu.uuid in small) for gpu in gpus)
        return report._replace(gpus=tuple(marked)), tuple(slots)

    def _assess(
        self,
        gpu: Gpu,
        here: list[GpuHolder],
        holders: Sequence[GpuHolder],
        settings: Settings,
        report: GpuReport,
        now: float,
    ) -> tuple[Gpu, Slot]:
        sampled, problem = report.time, report.problem
        since_ours = 0.0 if here else sampled - self._held.get(gpu.uuid, 0.0)
        running = {holder.job for holder in holders}
        listed, doubtful = [], False
        for process in gpu.processes:
            owner = self._owner(gpu, process.pid, here, holders, sampled)
            job = owner.job
            if job is not None and job not in running:
                job = job if since_ours < LINGER else None
                # In a sample from before its job's end, a process known to be ours is gone now.
                doubtful |= job is not None and (since_ours > 0 or not owner.certain)
            listed.append(process._replace(job=job, user=owner.user, command=owner.command))
        gpu = gpu._replace(processes=tuple(listed))

        # A job can set CUDA_VISIBLE_DEVICES for itself, and is then anyone else on this GPU.
        jobs_elsewhere = running - {holder.job for holder in here}
        strays = [process for process in listed if process.job in jobs_elsewhere]
        ours = sum(p.memory or 0 for p in listed if p.job is not None and p not in strays)
        others = max(0, (gpu.memory_used or 0) - ours)
        theirs = sum(process.memory or 0 for process in gpu.foreign)
        hidden = 0 if gpu.unified else max(0, others - theirs - sum(p.memory or 0 for p in strays))
        if since_ours < LINGER and not ours:  # where pids are hidden, it is our jobs' memory
            left = strangers_on(gpu._replace(processes=()), hidden, settings.busy_memory).busy
            doubtful |= not here and left is not None
            others -= min(hidden, sum(holder.share or hidden for holder in here))
        if since_ours < LINGER:
            hidden = 0

        users, busy = strangers_on(gpu, hidden, settings.busy_memory)
        self._note_others(gpu, users, bool(busy), since_ours < LINGER, sampled)

        if strays:
            busy = f"is used by #{strays[0].job}, which was not given it"

        closed, way_out = _why_closed(gpu, problem) or (None, None)
        passing = False
        if not closed and now - sampled > STALE:
            closed, way_out = "has not been read lately", "see `gpudeck doctor`"
        elif not closed and doubtful:
            closed, passing = "is still being freed", not busy
        elif not (closed or busy) and now - self.seen.get(gpu.uuid, 0.0) < settings.cooldown:
            closed, passing = "is left alone for a while, as someone else has just used it", True
            way_out = "`cooldown` in the settings says how long"
        elif not closed and strays:
            way_out = f"cancel #{strays[0].job}, or share the GPU with --gpu-memory"
        elif not closed and busy:
            way_out = "share it with --gpu-memory, or raise `busy_memory` in the settings"
            if is_exclusive(gpu):
                way_out = "it admits one process at a time, until `nvidia-smi -c DEFAULT`"
        slot = Slot.of(gpu)
        slot = slot._replace(
            room=(slot.total or 0) - others,
            closed=closed,
            busy=busy,
            nvlink=gpu.nvlink,
            opening=passing,
            way_out=way_out,
            exclusive=is_exclusive(gpu),
            doubted=bool(gpu.caution or gpu.fault) or gpu.memory_total is None,
            display=gpu.display or any(process.graphics for process in gpu.foreign),
        )
        return gpu._replace(crowded=bool(busy)), slot

    def _note_others(
        self, gpu: Gpu, users: list[GpuProcess], busy: bool, beside_ours: bool, sampled: float
    ) -> None:
        """Record when other people were last on a GPU, and when the newest of them came."""
        if gpu.error:
            return
        if any(user.pid not in self._others_pids.get(gpu.uuid, ()) for user in users):
            self.arrived[gpu.uuid] = sampled
        self._others_pids[gpu.uuid] = [user.pid for user in users]
        # A pid that is in one sample only, and not in /proc, may be ours that has just exited.
        fleeting = beside_ours and all(
            user.user is None and self._owners[gpu.uuid, user.pid].first_seen == sampled
            for user in users
        )
        if busy and not fleeting:
            self.seen[gpu.uuid] = sampled

    def _owner(
        self,
        gpu: Gpu,
        pid: int,
        here: list[GpuHolder],
        holders: Sequence[GpuHolder],
        sampled: float,
    ) -> _Owner:
        """Return whose a process on a GPU is, which is worked out when it is first seen."""
        if (key := (gpu.uuid, pid)) not in self._owners:
            process = processes.read_process(pid)
            if process is not None:
                job = _job_of(process, holders)
                owner = _Owner(sampled, job, True, processes.user_of(pid), process.name)
            else:
                # In a container the driver gives the host's pids. One that appears on a GPU
                # where a job of ours has shown no process yet is taken to be that job's.
                matched = {o.job for (uuid, _), o in self._owners.items() if uuid == gpu.uuid}
                unseen = [holder.job for holder in here if holder.job not in matched]
                alone = [holder.job for holder in here if len(here) == 1]
                guesses = (unseen or alone) if self._in_container else []
                known = pid in self._others_pids.get(gpu.uuid, ())
                owner = _Owner(sampled, guesses[0] if guesses and not known else None)
            self._owners[key] = owner
        return self._owners[key]


class _Owner(NamedTuple):
    """Whose a process is. `job` is None for other people's, and a guess unless `certain`."""

    first_seen: float
    job: int | None
    certain: bool = False
    user: str | None = None
    command: str | None = None


def with_holders(gpu: Gpu, holders: Sequence[GpuHolder]) -> Gpu:
    """Return the GPU with its jobs, their reserved memory, and whether it is available."""
    here = [holder for holder in holders if gpu.uuid in holder.uuids]
    return gpu._replace(
        jobs=tuple(holder.job for holder in here),
        reserved=sum(holder.share or gpu.memory_total or 0 for holder in here) or None,
        available=not (here or gpu.reason),
    )


def _job_of(process: processes.Process, holders: Sequence[GpuHolder]) -> int | None:
    """Return the job that a process belongs to, by its ancestors or else its token."""
    supervisors = {holder.supervisor.pid: holder.job for holder in holders if holder.supervisor}
    ancestor: processes.Process | None = process
    while ancestor is not None and ancestor.pid > 1:
        if ancestor.parent in supervisors:
            return supervisors[ancestor.parent]
        ancestor = processes.read_process(ancestor.parent)
    token = processes.token_of(process.pid) if holders else None
    return next((holder.job for holder in holders if holder.token == token), None)


def _why_closed(gpu: Gpu, problem: str | None) -> tuple[str, str] | None:
    """Return why a GPU can take no job at all, and what the user can do about that."""
    if gpu.error:
        if "MIG" in gpu.error:
            return gpu.error, "make slices with `nvidia-smi mig`"
        if gpu.ordinal is None:
            return gpu.error, "ask for access to its /dev/nvidia* file"
        return gpu.error, "reset it or reboot; `dmesg` says more"
    if gpu.set_aside:
        return (
            f"is set aside: {gpu.set_aside}",
            f"`gpudeck gpus --put-back {gpu.label}` undoes that",
        )
    if gpu.compute_mode == "prohibited":
        return "allows no computing", f"`nvidia-smi -i {gpu.index} -c DEFAULT` allows it"
    return ("cannot be used by a new process", "see `gpudeck doctor`") if problem else None
