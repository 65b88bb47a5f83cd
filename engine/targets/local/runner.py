"""Runs attempts on this machine."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from functools import partial

from gpudeck.common import strict_json
from gpudeck.common.files import write_atomic
from gpudeck.common.memory import system_memory
from gpudeck.engine import wake
from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import NOBODY, AttemptFolder, read_json
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.limits import usable_cpus
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.scheduling.inputs import Demand, Machine, RunningJob, Slot
from gpudeck.engine.scheduling.occupancy import Occupancy, holder_of
from gpudeck.engine.scheduling.scheduler import schedule
from gpudeck.engine.scheduling.set_aside import FACT, standings_from
from gpudeck.engine.snapshots.spare import SpareCopy
from gpudeck.engine.store.endings import end_attempt
from gpudeck.engine.store.queries import in_states
from gpudeck.engine.supervisor.launcher import Launcher
from gpudeck.engine.supervisor.process_tree import survivors
from gpudeck.engine.targets import attempts
from gpudeck.engine.targets.local import gpu_faults, gpu_trials
from gpudeck.engine.targets.local.backlog import Backlog
from gpudeck.engine.targets.local.gpu_watch import AT_REST, INTERVAL, GpuWatch
from gpudeck.engine.targets.local.inventory import has_gpus, remember_inventory
from gpudeck.engine.targets.local.orphans import Orphans
from gpudeck.engine.watchers import is_watched

RELAUNCH_AFTER = 2.0
FRESH = 1.5 * INTERVAL
SAMPLE_PATIENCE = 10.0
STUCK_AFTER = 20.0


class LocalRunner(DaemonStep):
    """Ends the attempts that are over, passes on requests, and starts what can start."""

    def __init__(self, deck: DeckFolder, launcher: Launcher) -> None:
        self._deck, self._launcher = deck, launcher
        self._backlog = Backlog()
        self._orphans = Orphans(deck)
        self._occupancy = Occupancy((read_json(deck.runtime("gpus.json")) or {}).get("memory"))
        self._watch: GpuWatch | None = None
        self._published: object = None
        self._changed_at = 0.0
        self._revision = 0
        # By the attempt's token:
        self._launched_at: dict[str, float] = {}
        self._cancelled_at: dict[str, float] = {}
        self._claimed: set[str] = set()  # so it is never launched again, even if its claim goes

    def advance(self, this: Pass) -> None:
        started = this.store.records(in_states(STARTED))
        started = [record for record in started if record.spec.is_local]
        watch = self._gpu_watch(this)
        sample = watch.latest
        if sample:
            gpu_faults.keep_standings(this.store, sample.gpus)
        report, slots = self._assess(this, sample, started)
        running = [record for record in started if not self._end_if_over(this, record, report)]
        if len(running) < len(started):
            report, slots = self._assess(this, sample, running)
            if any(gpu.processes or gpu.reason for gpu in report.gpus):
                watch.hurry()
        tokens = {record.attempt.token for record in running}
        self._launched_at = {t: at for t, at in self._launched_at.items() if t in tokens}
        self._cancelled_at = {t: at for t, at in self._cancelled_at.items() if t in tokens}
        self._claimed &= tokens
        self._backlog.refresh(this.store)
        for job, client in list(self._backlog.terminals.items()):
            if processes.find_by_identity(client) is None and (record := this.store.record(job)):
                this.store.save(transitions.stop(record, "cancel", this.store.now))
                self._backlog.drop(job)
        if self._backlog.jobs:
            holding = [record for record in running if not self._only_reading(record)]
            if len(holding) < len(running):
                report, slots = self._assess(this, sample, holding)
            self._schedule(this, holding, report, slots)
        self._pace(this, watch)
        watch.needed = any(record.attempt.uuids for record in running)
        if report.problem and sample and any(j.demand.gpus for j in self._backlog.jobs.values()):
            watch.check = True
        aside = this.store.fact(FACT)
        if sample is not None and (sample.time, aside) != self._published:
            self._published = sample.time, aside
            remember_inventory(this.store, sample)
            this.afterwards.append(partial(self._publish, report, aside))

    def forget(self) -> None:
        self._backlog = Backlog()

    def close(self) -> None:
        if self._watch:
            self._watch.close()

    def _gpu_watch(self, this: Pass) -> GpuWatch:
        simulate = this.store.fact("simulate", os.environ.get("GPUDECK_SIMULATE")) or None
        if self._watch is None or self._watch.simulate != simulate:
            self.close()
            self._watch = GpuWatch(simulate, partial(wake.wake, self._deck))
        return self._watch

    def _only_reading(self, record: Record) -> bool:
        """Say whether the job's processes are gone, so that it needs its GPUs no longer."""
        return os.path.exists(AttemptFolder.latest(self._deck, record).file("exited"))

    def _pace(self, this: Pass, watch: GpuWatch) -> None:
        """Sample the GPUs more often while the queue changes or a console looks on."""
        if (revision := this.store.revision) != self._revision:
            self._revision, self._changed_at = revision, this.store.now
        lively = this.store.now - self._changed_at < AT_REST or is_watched(self._deck, "gpus")
        watch.interval = INTERVAL if lively else AT_REST

    def _assess(
        self, this: Pass, sample: GpuReport | None, running: list[Record]
    ) -> tuple[GpuReport, tuple[Slot, ...]]:
        sample = sample or GpuReport(0, problem="The GPUs are being read.")
        in_use = any(gpu.processes for gpu in sample.gpus)  # maybe by a job that was given none
        holders = [holder_of(self._deck, r) for r in running if r.attempt.uuids or in_use]
        standings = standings_from(this.store.fact(FACT))
        return self._occupancy.assess(sample, holders, this.settings, this.store.now, standings)

    def _publish(self, report: GpuReport, aside: object) -> None:
        simulate = (self._watch.simulate or "") if self._watch else ""
        saved = self._occupancy.saved_state()
        data = {"report": report.to_json(), "memory": saved, "simulate": simulate, FACT: aside}
        write_atomic(self._deck.runtime("gpus.json"), strict_json.dumps(data))

    def _end_if_over(self, this: Pass, record: Record, report: GpuReport) -> bool:
        if (result := self._poll(this, record)) is None:
            return False
        attempt, doubtful = record.attempt, gpu_faults.may_be_the_gpus_fault(record, result)
        # A fault, or whoever took the memory, may have come since the last sample.
        just_ended = result.time > this.store.now - SAMPLE_PATIENCE
        if doubtful and just_ended and report.checked < result.time and not attempt.simulated:
            self._gpu_watch(this).hurry(check=True)
            return False
        arrived = self._occupancy.arrived
        intruded = any(arrived.get(uuid, 0) > attempt.started_at for uuid in attempt.uuids)
        charged = doubtful and (
            gpu_faults.charge(this.store, record, result, report)
            or gpu_trials.try_elsewhere(this.store, record, result, report)
        )
        if (
            not charged
            and end_attempt(this.store, record, result, intruded=intruded).state == "done"
        ):
            gpu_faults.note_success(this.store, record)
            gpu_trials.note_success(this.store, record)
        if spare := SpareCopy.of(self._deck, record):  # a supervisor that was killed leaves it
            this.afterwards.append(spare.discard)
        self._occupancy.release(attempt.uuids, result.time)
        return True

    def _poll(self, this: Pass, record: Record) -> Status | None:
        """Return an attempt's result if it is over, and otherwise see that it is supervised."""
        folder = AttemptFolder.latest(self._deck, record)
        claimant = folder.claimant()
        # Liveness first: a supervisor that is found dead has written all that it ever will.
        supervisor = processes.find_by_identity(claimant)
        if result := folder.result():
            return result
        token = record.attempt.token
        if claimant:
            self._claimed.add(token)
        if supervisor:
            this.afterwards.append(partial(attempts.pass_on_requests, self._deck, record))
            if record.stop == "cancel" and not record.spec.terminal:
                self._take_over_if_stuck(this, record, supervisor)
            return None
        # Someone may have deleted the folder, claim and all, of a job that is running.
        ran = not claimant and (
            token in self._claimed or (token not in self._launched_at and survivors(token, None))
        )
        if ran or claimant not in (None, NOBODY):
            self._claimed.add(token)
            return self._orphans.poll(record, this)
        # After a reboot, a claim that had not reached the disk may be missing from a job that ran.
        rebooted = record.attempt.boot != processes.boot_id()
        client = record.spec.terminal
        if (
            claimant
            or rebooted
            or record.stop
            or (client and not processes.find_by_identity(client))
        ):
            with suppress(OSError):
                if attempts.prevent_start(self._deck, record):
                    return attempts.result_from_last_status(self._deck, record, record.stop)
        elif not client:
            self._launch(this, record)
        this.again_within(RELAUNCH_AFTER / 4)
        return None

    def _take_over_if_stuck(self, this: Pass, record: Record, supervisor: Process) -> None:
        """Kill a supervisor that does not carry out a cancel, and so treat the job as an orphan."""
        since = self._cancelled_at.setdefault(record.attempt.token, this.store.now)
        started = AttemptFolder.latest(self._deck, record).status() is not None
        patience = this.settings.grace + STUCK_AFTER if started else STUCK_AFTER / 4
        if this.store.now - since > patience:
            this.afterwards.append(partial(supervisor.send, signal.SIGKILL))
        this.again_within(1.0)

    def _launch(self, this: Pass, record: Record) -> None:
        token, now = record.attempt.token, time.monotonic()
        if now - self._launched_at.get(token, -RELAUNCH_AFTER) >= RELAUNCH_AFTER:
            if token in self._launched_at:
                this.store.put(record)  # in case it is `job.json` that is missing
            self._launched_at[token] = now
            this.afterwards.insert(
                0, partial(self._launcher.launch, record.id, len(record.attempts))
            )

    def _schedule(
        self, this: Pass, started: list[Record], report: GpuReport, slots: tuple[Slot, ...]
    ) -> None:
        store = this.store
        running = [self._running(record, report, store.now) for record in started]
        memory, cpus = system_memory(), usable_cpus()
        problem = report.problem and report.problem[0].lower() + report.problem[1:].rstrip(".")
        struck = gpu_faults.struck_gpus(store) | gpu_trials.struck_gpus(store)
        machine = Machine(
            tuple(slot._replace(doubted=True) if slot.uuid in struck else slot for slot in slots),
            cpus,
            min(memory.total, memory.available + sum(job.memory for job in running)),
            this.settings.cpu_job_limit(cpus),
            store.fact("limits", {}),
            problem,
        )
        plan = schedule(list(self._backlog.jobs.values()), running, machine, store.now)
        for job in plan.preempt:
            if record := store.record(job):
                record = store.save(transitions.stop(record, "preempt", store.now))
                this.afterwards.append(partial(attempts.pass_on_requests, self._deck, record))
        gpus = {gpu.uuid: gpu for gpu in report.gpus}
        watch = self._gpu_watch(this)
        fresh = report.driver == "simulated" or store.now - report.checked < FRESH + watch.took
        for job, uuids in reversed(plan.starts.items()):  # each launch goes ahead of the last
            if uuids and not fresh:
                watch.hurry(check=True)
                continue  # the GPU may be taken since, or the driver upgraded; we look at once
            record = store.record(job)
            assert record is not None
            attempt = AttemptRecord(
                number=len(record.attempts) + 1,
                token=os.urandom(12).hex(),
                boot=processes.boot_id(),
                started_at=store.now,
                gpus=tuple(gpus[uuid].index for uuid in uuids),
                uuids=uuids,
                simulated=any(gpus[uuid].simulated for uuid in uuids),
                devices=tuple(gpus[uuid].cuda_name or uuid for uuid in uuids),
                hides_gpus=bool(report.gpus) or has_gpus(store, report),
            )
            record = store.save(transitions.start(record, attempt))
            if not record.spec.terminal:
                self._launch(this, record)
        self._backlog.explain(store, plan.reasons)

    def _running(self, record: Record, report: GpuReport, now: float) -> RunningJob:
        options, attempt = record.spec.options, record.attempt
        status = AttemptFolder.latest(self._deck, record).status() or Status(now)
        left = None if record.state == "paused" else status.seconds_left(record, now)
        used = {
            gpu.uuid: sum(p.memory or 0 for p in gpu.processes if p.job == record.id)
            for gpu in report.gpus
            if gpu.uuid in attempt.uuids
        }
        return RunningJob(
            record.id,
            options.priority,
            Demand.of(record.spec),
            attempt.uuids,
            since=attempt.started_at,
            ends_at=None if left is None else now + left,
            preemptible=options.preemptible and record.state == "running",
            stopping=record.stop is not None,
            memory=status.memory or 0,
            gpu_memory=used,
        )
