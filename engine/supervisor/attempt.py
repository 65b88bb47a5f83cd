"""Runs one attempt, and outlives the daemon, the console and the SSH session."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder, DeckIdentity
from gpudeck.engine.jobs import stack_files, timeline, venvs
from gpudeck.engine.jobs.checkpoint_owners import CheckpointOwners
from gpudeck.engine.jobs.folder import NUDGE, AttemptFolder, JobFolder
from gpudeck.engine.jobs.masking import note_secrets, notification_urls
from gpudeck.engine.jobs.outcome import Status, stop_diagnosis
from gpudeck.engine.model.gpu import Gpu, GpuReport
from gpudeck.engine.model.run import Diagnosis, RunSummary
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.limits import oom_kills
from gpudeck.engine.readers.failures.diagnosis import Ending
from gpudeck.engine.shell import adapting, background, killed, pipelines
from gpudeck.engine.snapshots.changes import ChangeTracker
from gpudeck.engine.supervisor.background_work import BackgroundWork
from gpudeck.engine.supervisor.invocation import Invocation
from gpudeck.engine.supervisor.log_relay import LogRelay
from gpudeck.engine.supervisor.observer import Observer, uses_a_gpu
from gpudeck.engine.supervisor.old_checkpoints import set_old_checkpoints_aside
from gpudeck.engine.supervisor.process_tree import ProcessTree
from gpudeck.engine.supervisor.signal_relay import SignalRelay, signals_to_relay
from gpudeck.engine.supervisor.site import Site
from gpudeck.engine.supervisor.sleeper import Sleeper
from gpudeck.engine.supervisor.source_recorder import SourceRecorder
from gpudeck.engine.supervisor.stack_taker import StackTaker
from gpudeck.engine.supervisor.stalls import Stall
from gpudeck.engine.supervisor.stopwatch import Stopwatch

INTERVAL = 1.0
READING_PATIENCE = 3.0
SUSPENSION = 2.0  # a round that took longer, and ended with SIGCONT, was one
IDLE_GRACES = 6  # how many grace periods work in the background may be idle
_READING = "it has ended, and its log and output are still being read"
_ENDS = frozenset((signal.SIGTERM, signal.SIGHUP))
# On a terminal, Ctrl+C, Ctrl+\ and Ctrl+Z are meant for the job: we wake, and do nothing.
_SIGNALS = (signal.SIGCHLD, NUDGE, *_ENDS, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP)
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE, which dates files, and lags by up to a tick
_prctl = ctypes.CDLL(None).prctl


def name_process(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def run_detached(deck: DeckFolder, job: int, attempt: int) -> None:
    """Supervise an attempt in a process that the launcher has forked."""
    name_process(f"gpudeck#{job}")
    record = JobFolder(deck, job).read()
    if record is None or len(record.attempts) != attempt:
        return
    site = Site(deck, record)
    if record.spec.script:
        from gpudeck.engine.supervisor.script_site import ScriptSite

        site = ScriptSite(deck, record)
    if Supervisor(site).run():
        wake.ensure_daemon(deck, unless_stopped=True)


class Supervisor:
    """Starts an attempt, obeys the requests made of it, and writes its result."""

    def __init__(self, site: Site) -> None:
        deck, record = site.deck, site.record
        self._site, self._deck, self._record = site, deck, record
        self._options = record.spec.options
        self._on_terminal = record.spec.terminal is not None
        self._folder = AttemptFolder.latest(deck, record)
        self._settings = site.settings()
        self._open_deck = DeckIdentity(deck)
        self._tree, self._leftovers = ProcessTree(), BackgroundWork()
        self._relay: LogRelay | None = None
        self._signals: SignalRelay | None = None
        self._step: int | None = None  # when the leftovers were last looked at
        self._stopwatch = Stopwatch()
        self._at_the_end = ExitStack()
        self._stacks = StackTaker(site, self._folder)
        self._stall: Stall | None = None
        self._stopped: str | None = None
        self._kill_at: float | None = None

    def run(self) -> Status | None:
        """Return the result once it is written, or None if someone else claimed the attempt."""
        relayed = signals_to_relay() if self._site.has_own_scheduler else []
        sleeper = Sleeper((*_SIGNALS, *relayed))
        if not self._folder.claim(processes.own_identity()):
            return None
        self._stopped = self._stop_request(self._folder.requests())
        with self._at_the_end:
            result = Status(time.time()) if self._stopped else self._run_job(sleeper)
        result = self._site.final_result(result._replace(time=time.time(), stopped=self._stopped))
        while self._open_deck.exists():
            try:
                os.makedirs(self._folder.path, 0o700, exist_ok=True)
                self._folder.write("result", result.to_json())
                return result
            except OSError:  # the disk is full, and only we know the exit code
                time.sleep(1)
        return None

    def _run_job(self, sleeper: Sleeper) -> Status:
        record, kills = self._record, oom_kills()
        try:
            if self._site.has_own_scheduler:
                self._signals = SignalRelay(self._site, self._tree, sleeper)
                self._at_the_end.callback(self._signals.close)
            observer, child = self._start()
        except (UserError, OSError) as error:
            return self._failure_to_start(error)
        self._watch(sleeper, observer)
        if self._relay and self._relay.close():
            self._folder.say("Part of this log is missing, as its disk was full for a while.")
        for warning in adapting.kept_warnings(self._folder.scratch):
            self._folder.say(warning)

        assert self._tree.wait_status is not None
        child.returncode = os.waitstatus_to_exitcode(self._tree.wait_status)
        code, hidden = self._true_exit_code(child.returncode)
        oom_killed = code != 0 and not self._stopped and oom_kills() > kills
        ending = Ending(code, None, oom_killed) if code >= 0 else Ending(None, -code, oom_killed)
        status = self._read_to_end(sleeper, observer, ending)
        if self._stopped:  # whatever it printed on the way out is not the cause
            diagnosis = stop_diagnosis(self._stopped, record.spec.options, self._leftovers.names)
            if self._stall and self._stopped == "stalled":
                diagnosis = self._stall.diagnosis(record, self._stacks.at_stall)
            status, hidden = status.with_diagnosis(diagnosis), diagnosis and diagnosis.evidence
        if hidden and not (self._stopped == "signal" and self._signals):  # the scheduler says why
            self._folder.say(hidden)
        return status

    def _start(self) -> tuple[Observer, subprocess.Popen[bytes]]:
        self._relay = None if self._on_terminal else LogRelay(self._folder.log)
        record = self._record
        job = JobFolder(self._deck, record.id)
        job.retire_histories(before=record.first_attempt)
        earlier = job.summary_before(len(record.attempts), record.first_attempt)
        if earlier and self._options.resume_args:
            checkpoint = CheckpointOwners(self._deck, record).to_resume_from(earlier)
            earlier = earlier._replace(checkpoint=checkpoint)
        invocation = self._site.invocation(earlier)
        secrets = note_secrets(
            self._folder,
            record.spec,
            invocation.environment,
            invocation.script,
            notification_urls(self._deck),
        )
        changes = (
            ChangeTracker(record, self._folder, invocation.frozen) if invocation.frozen else None
        )
        if changes:
            changes.tell()
        set_old_checkpoints_aside(self._deck, record, self._folder)
        timeline.register(self._deck, record)
        # A wider margin would take in the last files of the job before it.
        since = min(record.attempt.started_at, time.clock_gettime(_FILE_CLOCK))
        child = self._spawn(invocation)
        owners = CheckpointOwners(self._deck, record)
        owners.begin()
        if frozen := invocation.frozen:
            frozen.keep_spare()
            self._at_the_end.callback(frozen.discard_spare)
        self._stopwatch, self._tree.main_pid = Stopwatch(), child.pid
        observer = Observer(
            record,
            self._folder,
            self._settings,
            earlier,
            secrets,
            since=since,
            owners=owners,
            changes=changes,
            sources=SourceRecorder(self._deck, record, invocation),
            histories=job.histories(len(record.attempts)),
        )
        observer.begin(child.pid, invocation.command)
        observer.record_provenance(invocation, self._report if record.attempt.uuids else None)
        timeline.move_ended(self._deck)
        return observer, child

    def _true_exit_code(self, code: int) -> tuple[int, str | None]:
        """Return the code of a failure that the command's own hides, with a line for the log."""
        if self._stopped or not self._open_deck.exists():
            return code, None
        scratch = self._folder.scratch
        if (status := pipelines.failure(scratch)) and code in (0, status):
            return status, f"A command in a pipeline ended with status {status}."
        if code != 0:
            return code, None
        if status := background.failure(scratch):
            return status, f"A command in the background ended with status {status}."
        excused = killed.pids(scratch)
        late = {pid: s for pid, s in self._tree.late_statuses.items() if pid not in excused}
        if found := self._leftovers.failure(late, background.started(scratch)):
            name, code = found
            how = f"status {code}" if code > 0 else f"signal {-code}"
            return code, f"{name}, which was left running in the background, ended with {how}."
        return code, None

    def _read_to_end(self, sleeper: Sleeper, observer: Observer, ending: Ending) -> Status:
        """Wait for the readers, however long a large log or a hung disk takes, until a cancel."""
        if not self._open_deck.exists():
            return observer.result(ending)
        observer.start_last_reading(ending)
        while not observer.wait_for_reading(READING_PATIENCE):
            if "cancel" in self._folder.requests():
                self._stopped = "cancel"
            if self._stopped in ("cancel", "signal") or sleeper.sleep(0) & _ENDS:
                self._folder.say("Its log and output were not read to the end, so it has no best.")
                break
            if observer.notice != _READING:
                observer.notice = _READING
                with suppress(OSError):  # the next job need not wait
                    self._folder.write("exited", None)
                wake.wake(self._deck)
            observer.observe([], [], time.time(), self._stopwatch)
        return observer.result(ending)

    def _spawn(self, invocation: Invocation) -> subprocess.Popen[bytes]:
        def adopt_limits() -> None:
            for name in invocation.submitter.adopt_limits():
                why = "a shell with a lower one started the daemon"
                os.write(2, f"gpudeck: The job lacks its shell's {name}, as {why}.\n".encode())

        # Without a function to run in it, the child needs no copy of this process's memory.
        inherits = self._site.has_own_scheduler or invocation.submitter.has_our_limits()
        output = error = self._relay.input if self._relay else None
        source = None if self._on_terminal else subprocess.DEVNULL
        own = invocation.streams.copied_to(output) if invocation.streams and output else None
        if own:
            source, output, error = own
        if self._relay:
            self._relay.wait_until_apart()
        else:
            open(self._folder.log, "ab").close()
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        with own or nullcontext():
            return subprocess.Popen(
                venvs.with_activation_scripts(invocation.adapted, self._options.venv),
                stdin=source,
                stdout=output,
                stderr=error,
                cwd=invocation.cwd,
                env=invocation.environment,
                umask=invocation.submitter.umask,
                start_new_session=not self._on_terminal,
                preexec_fn=None if inherits else adopt_limits,
            )

    def _watch(self, sleeper: Sleeper, observer: Observer) -> None:
        """Watch the job until the last process of the tree is gone."""
        stopwatch, look_at, limit = self._stopwatch, time.monotonic() + 0.05, self._site.time_limit
        while self._tree.reap():
            now = time.monotonic()
            self._obey(observer)
            if now >= look_at:
                if self._relay:
                    self._relay.wake()
                if self._open_deck.exists():
                    observer.observe(self._tree.members(), self._gpus(), time.time(), stopwatch)
                look_at = now + min(INTERVAL, stopwatch.since_start)  # often at first
            wake_at = look_at
            if self._kill_at is not None:
                wake_at = now + 0.05
                self._tree.advance_termination()
                if now >= self._kill_at:
                    self._tree.send(signal.SIGKILL)
            elif limit and not stopwatch.paused:
                wake_at = min(wake_at, time.monotonic() + limit - stopwatch.elapsed)
            signals = sleeper.sleep(wake_at - time.monotonic())
            if self._signals:
                if signal.SIGCONT in self._signals.pass_on(signals):
                    self._discount_suspension(now, observer)
            elif signals & _ENDS:  # a shutdown signals us and the job together
                self._stop("cancel" if self._on_terminal else "signal")
        if self._signals and not self._stopped:
            signalled = self._signals.terminated or signal.SIGTERM in sleeper.sleep(0)
            self._stopped = "signal" if self._site.is_ending(signalled=signalled) else None

    def _discount_suspension(self, since: float, observer: Observer) -> None:
        """Count the time for which the scheduler stopped us and the job as a pause."""
        if time.monotonic() - since > SUSPENSION and not self._stopwatch.paused:
            self._stopwatch.toggle(since)
            observer.observe(self._tree.members(), [], time.time(), self._stopwatch)
            self._stopwatch.toggle()

    def _obey(self, observer: Observer) -> None:
        """Stop, pause or continue the job, as its requests and limits call for."""
        limit = self._site.time_limit
        requests = self._folder.requests() if self._open_deck.exists() else set()
        if stack_files.REQUEST in requests:
            self._stacks.answer(self._tree.members())
        ended = self._tree.wait_status is not None
        if ended and self._kill_at is None:
            self._wait_for_or_end_leftovers(observer)
        why = self._stop_request(requests)
        if ended and self._kill_at is not None and not self._stopped:
            pass  # its outcome is settled, and only helpers are still on their way out
        elif why:
            self._stop(why)
        elif self._stopped:
            pass
        elif ("pause" in requests) != self._stopwatch.paused:
            self._toggle_pause()
        elif self._stopwatch.paused:
            pass
        elif limit and self._stopwatch.elapsed >= limit:
            self._stop("time_limit")
        elif stall := observer.stall(time.time()):
            self._stall = stall
            self._stacks.save(self._tree.members())
            self._stop("stalled")
        undisturbed = self._kill_at is None and not self._stopped
        if undisturbed and (why := self._site.reason_to_stop(self._stopwatch.elapsed)):
            self._stop(why)

    def _wait_for_or_end_leftovers(self, observer: Observer) -> None:
        """Wait for work that a successful command left running, and end anything else."""
        leftovers, grace = self._leftovers, self._settings.grace
        if self._signals and self._signals.terminated:  # a shell has gone, and its trainer saves
            self._end_tree(self._settings.checkpoint_grace)
            return
        if self._tree.wait_status == 0 and not (self._on_terminal or self._record.spec.script):
            members = self._tree.members(thorough=True)
            leftovers.look(members)
            if not members:
                return
        if not leftovers.working:
            self._end_tree(grace)
            return
        observer.notice = f"its command has ended; waiting for {leftovers.names} in the background"
        progress = observer.status.summary.progress
        step, self._step = self._step, progress and progress.step
        progressed = self._stopwatch.paused or step != self._step or uses_a_gpu(self._gpus())
        if leftovers.idle_for(IDLE_GRACES * grace, progressed=progressed):
            self._stop("left_running")

    @staticmethod
    def _stop_request(requests: set[str]) -> str | None:
        return next((why for why in ("cancel", "prune", "preempt") if why in requests), None)

    def _stop(self, why: str) -> None:
        if self._stopped is None or (why == "cancel" and self._stopped != why):
            self._stopped = why
            self._settings = self._site.settings()
            if why != "cancel" or not self._site.cancel():
                self._end_tree(self._site.grace(why, self._settings))

    def _terminate(self) -> None:
        if self._site.has_own_scheduler:
            self._tree.spare(self._site.send_sigterm(self._tree.members(thorough=True)))
        # An interactive shell ignores SIGTERM.
        hang_up = [signal.SIGHUP] if self._on_terminal else []
        self._tree.terminate(signal.SIGTERM, *hang_up)

    def _end_tree(self, grace: float) -> None:
        if self._kill_at is None:
            self._terminate()
        elif self._stopped != "cancel":
            return  # workers that are still saving keep the time that they were given
        self._kill_at = min(self._kill_at or float("inf"), time.monotonic() + grace)

    def _toggle_pause(self) -> None:
        self._stopwatch.toggle()
        if self._stopwatch.paused:
            for _ in range(2):  # again, for any that was forked meanwhile
                self._tree.send(signal.SIGSTOP)
        else:
            self._tree.send(signal.SIGCONT)

    def _gpus(self) -> Sequence[Gpu]:
        return report.gpus if (report := self._report()) else ()

    def _report(self) -> GpuReport | None:
        return self._site.gpu_report(self._settings)

    def _failure_to_start(self, error: UserError | OSError) -> Status:
        message, cause, code = str(error), getattr(error, "cause", "exception"), 1
        if isinstance(error, OSError):
            message = f"Cannot start {error.filename or 'the job'}: {error.strerror}."
            missing = isinstance(error, FileNotFoundError)
            cause, code = ("missing_file", 127) if missing else ("exception", 126)
        self._folder.say(message)
        diagnosis = Diagnosis(cause, message, 1, "Mend that, and retry the job.", 0)
        return Status(time.time(), RunSummary(diagnosis=diagnosis), exit_code=code)
