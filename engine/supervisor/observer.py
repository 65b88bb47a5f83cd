"""Watches a running attempt: reads what it writes, samples its memory, and notices stalls."""

from __future__ import annotations

import os
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from gpudeck.common.secrets import Secrets
from gpudeck.common.units import format_duration, format_size
from gpudeck.engine.jobs import provenance
from gpudeck.engine.jobs.checkpoint_owners import CheckpointOwners
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.usage import UsageWriter
from gpudeck.engine.model.gpu import Gpu, GpuReport
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.model.warning import SILENT, WARNING_WORDS
from gpudeck.engine.probes.processes import TICKS, Process, read_process
from gpudeck.engine.readers.failures.diagnosis import Ending
from gpudeck.engine.readers.metrics.best import parse_select
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.readers.summary.run_reader import RunReader
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.snapshots.changes import ChangeTracker, listed
from gpudeck.engine.snapshots.copies import git_state
from gpudeck.engine.supervisor.background_work import IDLE_CPU
from gpudeck.engine.supervisor.invocation import Invocation
from gpudeck.engine.supervisor.process_tree import MemoryMeter
from gpudeck.engine.supervisor.run_files import RunFiles
from gpudeck.engine.supervisor.source_recorder import SourceRecorder
from gpudeck.engine.supervisor.stalls import NO_COUNTER, Stall, find_stall
from gpudeck.engine.supervisor.stopwatch import Stopwatch
from gpudeck.engine.supervisor.usage_meter import IDLE_GPU, UsageMeter
from gpudeck.engine.supervisor.watches.saves import SavesMeter
from gpudeck.engine.supervisor.watches.steps import QUIET_WORK, Activity, StepClock
from gpudeck.engine.supervisor.watches.table import watches_for
from gpudeck.engine.supervisor.watches.watch import Moment
from gpudeck.engine.supervisor.worker_thread import WorkerThread

_READING_WAIT = 1.0  # after this, a reading goes on in its thread while the job is looked after
_PROVENANCE_WAIT = 10.0


def uses_a_gpu(gpus: Sequence[Gpu]) -> bool:
    """Say whether a GPU that the job has to itself is busy."""
    alone = [gpu for gpu in gpus if len(gpu.jobs) <= 1 and not gpu.crowded]
    return any((gpu.utilization or 0) >= IDLE_GPU for gpu in alone)


class Observer:
    """Keeps an attempt's status up to date with what its processes write and use.

    Nothing that goes wrong here may end the job, or keep it from being stopped. So whatever
    touches the job's own disks happens in a thread, which may hang.
    """

    def __init__(
        self,
        record: Record,
        folder: AttemptFolder,
        settings: Settings,
        earlier: RunSummary | None,
        secrets: Secrets,
        *,
        since: float,
        owners: CheckpointOwners | None = None,
        changes: ChangeTracker | None = None,
        sources: SourceRecorder | None = None,
        histories: Sequence[str] = (),
    ) -> None:
        self._sources = sources
        self._record, self._folder, self._settings = record, folder, settings
        self._mask, self._owners, self._changes = secrets.mask, owners, changes
        options, started = record.spec.options, record.attempt.started_at
        self.status = Status(started)
        self.notice: str | None = None  # what the supervisor is waiting for
        self._summary = RunSummary()  # set by the thread, as are the next two
        self._mark: str | None = None
        self._facts: dict[str, Any] = {}
        self._thread = WorkerThread()
        self._files = RunFiles(record, owners, since)
        self._meter = MemoryMeter()
        self._use = UsageMeter(started)
        self._watches = watches_for(record, settings)
        self._clock, self._saves = StepClock(), SavesMeter()
        self._usage = UsageWriter(folder.file("usage"))
        self._written: Status | None = None
        self._active_at = self._sampled_at = started
        self._sizes: list[int] = []
        self._ticks = 0
        self._wrote = False  # since the last sample
        self._disk_is_full = False  # then the log loses its lines
        self._complained = False
        self._reader: RunReader | None = None

        def open_reader() -> None:
            self._reader = RunReader(
                log=folder.log,
                events=folder.file("events"),
                output=None,
                scanner=self._files.scan,
                cwd=options.cwd or "/",
                history=folder.file("metrics"),
                select=options.select,
                patterns=settings.patterns,
                started_at=started,
                since=since,
                earlier=earlier,
                histories=histories,
                wrote=owners.wrote if owners else lambda checkpoint: True,
                may_skim=record.spec.experiment.prune is None,  # it is ranked while it runs
            )
            self._keep_summary(self._reader.summary)

        self._guarded(open_reader)

    def begin(self, pid: int, command: list[str]) -> None:
        first = read_process(pid)
        self.status = self.status._replace(
            process=first.identity if first else None,
            command=self._mask(command),
            summary=self._summary,
        )
        with suppress(OSError):
            self._folder.write("status", self.status.to_json())

    def record_provenance(
        self, invocation: Invocation, report: Callable[[], GpuReport | None] | None
    ) -> None:
        spec = self._record.spec
        gpus = report() if report else None

        def record() -> None:
            self._facts = provenance.collect(
                invocation.command,
                invocation.cwd,
                invocation.environment,
                output=spec.options.output,
                report=gpus,
                git=spec.snapshot and git_state(spec.snapshot[1]),
            )
            self._write_facts()

        begin = partial(self._files.begin, invocation.command)
        sources = [self._sources.begin] if self._sources else []
        self._thread.start(lambda: self._guarded(begin, *sources, record))
        self._thread.wait(_PROVENANCE_WAIT)

    def observe(
        self, members: Sequence[Process], gpus: Sequence[Gpu], now: float, stopwatch: Stopwatch
    ) -> None:
        # The reader's clock stands still in a pause, which would otherwise count as one slow step.
        clock, paused = self._record.attempt.started_at + stopwatch.elapsed, stopwatch.paused
        others = [gpu for gpu in gpus if gpu.uuid not in self._record.attempt.uuids]
        gpus = [gpu for gpu in gpus if gpu not in others]
        if not self._thread.busy:
            self._thread.start(lambda: self._guarded(lambda: self._read(members, clock, paused)))
            self._thread.wait(_READING_WAIT)
        self.status = self.status._replace(summary=self._summary, paused_for=stopwatch.paused_for)
        self._guarded(lambda: self._sample(members, gpus, now, paused))
        if members and not paused:
            self._guarded(lambda: self._look(members, gpus, others, stopwatch.elapsed))
        self.status = self.status._replace(warning=self.notice or self.status.warning)
        last = self._written
        # The tally never stands still, so by itself it is written ever more seldom.
        is_due = last is None or now - last.time > min(30, stopwatch.since_start / 2)
        if is_due or (last and self.status._replace(time=last.time, tally=last.tally) != last):
            self._written = self.status = self.status._replace(time=now)
            self._disk_is_full = True
            with suppress(OSError):
                self._folder.write("status", self.status.to_json())
                self._disk_is_full = False

    def stall(self, now: float) -> Stall | None:
        """Return what is to be said of the job, if it is past its stall or hang timeout."""
        options, progress = self._record.spec.options, self.status.summary.progress
        return find_stall(options, self.stalled_for(now), self._clock.steps, progress)

    def stalled_for(self, now: float) -> float:
        quiet = self._reader is not None and self._reader.busy_quietly
        return now - self._active_at - (QUIET_WORK if quiet else 0)

    def start_last_reading(self, ending: Ending) -> None:
        """Begin to read all that the job wrote, which takes a while if that was a great deal."""

        def read_rest() -> None:
            if self._reader is not None:
                self._reader.finish(**ending._asdict(), skim=True)
                self._keep_summary(self._reader.summary)
                if self._reader.incomplete:
                    self._reader.finish(**ending._asdict())
                    self._keep_summary(self._reader.summary)

        def judge_checkpoints() -> None:
            if self._owners and self._reader:
                self._owners.finish(self._reader.folder.scan.checkpoints, self._summary.checkpoint)

        def compare_files() -> None:
            if self._changes:
                self._changes.finish()
                self._write_facts()
            if self._sources:
                self._sources.finish(resumed=bool(self._reader and self._reader.resumed))

        if self.status.warning == NO_COUNTER:
            self._folder.say("No step counter rose, so --hang-timeout did not guard it.")
        self._thread.start(lambda: self._guarded(read_rest, judge_checkpoints, compare_files))
        self._guarded(self._usage.flush)
        self._use.count_cpu([], time.time())
        self.status = self.status._replace(memory=None, utilization=None, tally=self._use.tally)

    def wait_for_reading(self, seconds: float) -> bool:
        """Wait this long at most, and say whether the reading is done."""
        return self._thread.wait(seconds)

    def result(self, ending: Ending) -> Status:
        """Return what is known. If the reading was broken off, that includes no best."""
        summary = self._summary._replace(best=None) if self._thread.busy else self._summary
        notes = self._mark, None if self._thread.busy else self._missing_metric()
        warning = "; ".join(filter(None, notes)) or None
        return self.status._replace(
            summary=summary, exit_code=ending.exit_code, signal=ending.signal, warning=warning
        )

    def _missing_metric(self) -> str | None:
        """Say that the run has metrics, but not the one that it is to be ranked by."""
        select, names = parse_select(self._record.spec.options.select or ""), self._summary.metrics
        trial = self._record.spec.experiment.trial
        if trial and trial.judge not in (None, self._record.spec.sweep):
            return None
        if select is None or not names or self._summary.best or find_name(select.metric, names):
            return None
        return f"no metric '{select.metric}' among {listed(names, 6)}"

    def _read(self, members: Sequence[Process], now: float, paused: bool) -> None:
        self._files.look(members)
        if self._reader is not None:
            if self._reader.poll(now):
                self._keep_summary(self._reader.summary)
            if paused:
                self._reader.interrupt()
            self._saves.measure(self._summary, now)
        if self._changes and self._changes.inspect(members):
            self._write_facts()

    def _write_facts(self) -> None:
        facts = self._facts
        if self._changes:
            self._changes.tell()
            self._mark = self._mask(self._changes.mark())
            facts = {**facts, "snapshot": {**self._changes.to_json(), "mark": self._mark}}
        with suppress(OSError):
            self._folder.write("provenance", self._mask(facts))

    def _keep_summary(self, summary: RunSummary) -> None:
        """Keep the summary with its secrets masked, except in the paths that must stay usable."""
        masked = self._mask(summary)
        self._summary = masked._replace(best=summary.best, checkpoint=summary.checkpoint)

    def _sample(
        self, members: Sequence[Process], gpus: Sequence[Gpu], now: float, paused: bool
    ) -> None:
        if not members:
            return
        record, status = self._record, self.status
        memory, peak = self._meter.measure(members)
        per_gpu = [
            sum(sizes)
            for gpu in gpus
            if (sizes := [p.memory for p in gpu.processes if p.job == record.id and p.memory])
        ]
        gpu_memory = sum(per_gpu) or None
        progress = status.summary.progress
        self._usage.add(now, peak, gpu_memory, progress.stage if progress else None)
        self._use.sample(members, gpus, now)
        if paused or self._active(members, gpus, now):
            self._active_at = now
        self.status = status._replace(
            memory=memory >> 20 << 20,  # so that a job at rest causes no writes
            peak_memory=max(peak, status.peak_memory or 0) or None,
            peak_gpu_memory=max(gpu_memory or 0, status.peak_gpu_memory or 0) or None,
            utilization=self._use.utilization,
            tally=self._use.tally,
            warning=self._warning(memory, max(per_gpu, default=0), now),
        )

    def _look(
        self, members: Sequence[Process], gpus: Sequence[Gpu], others: Sequence[Gpu], seconds: float
    ) -> None:
        summary = self.status.summary
        steps = self._clock.advance(seconds, summary, members, self._activity())
        moment = Moment(
            seconds,
            summary,
            members,
            self.status.memory or 0,
            gpus,
            others,
            steps=steps,
            idle=self._sampled_at - self._active_at,
            saves=self._saves.saves,
        )
        warnings = [warning for watch in self._watches for warning in watch.look(moment)]
        warnings.sort(key=lambda warning: list(WARNING_WORDS).index(warning.kind))
        self.status = self.status._replace(
            warnings=self._mask(tuple(warnings)), counting=steps.counting
        )

    def _activity(self) -> Activity:
        reader = self._reader
        return Activity(
            rose=reader is not None and reader.has_risen,
            busy=reader is not None and reader.busy_quietly,
            wrote=self._wrote,
            unread=self._disk_is_full or (self._thread.busy and self._wrote),
        )

    def _active(self, members: Sequence[Process], gpus: Sequence[Gpu], now: float) -> bool:
        paths = (self._folder.log, self._folder.file("events"))
        sizes = [os.path.getsize(path) if os.path.exists(path) else 0 for path in paths]
        ticks = sum(process.ticks for process in members)
        # One tick is let through: at short intervals it would look like a busy core.
        cpu = (ticks - self._ticks - 1) / TICKS / max(now - self._sampled_at, 1e-3)
        self._wrote = sizes != self._sizes
        self._sizes, self._ticks, self._sampled_at = sizes, ticks, now
        return self._wrote or cpu > IDLE_CPU or uses_a_gpu(gpus)

    def _warning(self, memory: int, gpu_memory: int, now: float) -> str | None:
        options, diagnosis = self._record.spec.options, self.status.summary.diagnosis
        if diagnosis and diagnosis.cause == "diverged":
            return "diverged"
        if options.gpus and self.stalled_for(now) > self._settings.stall_warning:
            idle = now - self._active_at
            return f"{SILENT} for {format_duration(idle // 60 * 60 or idle)}"
        for used, share, what in (
            (gpu_memory, options.gpu_memory, "GPU memory"),
            (memory, options.memory, "RAM"),
        ):
            if share and used > share:
                return f"uses {format_size(used)} of {what}, over its share of {format_size(share)}"
        is_unguarded = options.hang_timeout and not self._clock.steps.counting
        if is_unguarded and now - self._record.attempt.started_at > (options.hang_timeout or 0):
            return NO_COUNTER
        return self._mark

    def _guarded(self, *steps: Callable[[], None]) -> None:
        for step in steps:
            try:
                step()
            except Exception:
                if not self._complained:
                    self._complained = True
                    with suppress(OSError):
                        traceback.print_exc()
