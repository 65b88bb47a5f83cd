"""The batch script's program: supervises one attempt inside its allocation.

It exits with 0 only if the job is done, since that is what Slurm's `afterok` goes by.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

from gpudeck.common.errors import UserError
from gpudeck.common.memory import system_memory
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.jobs.shell_environment import OWN_VARIABLES
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.run import Diagnosis, RunSummary
from gpudeck.engine.model.state import STARTED, Outcome, State, outcome_of
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.gpus import WAKE_TIMEOUT, GpuProbe
from gpudeck.engine.scheduling.inputs import Slot
from gpudeck.engine.scheduling.occupancy import Holder, Occupancy
from gpudeck.engine.settings.config_file import Settings, read_settings, settings_path
from gpudeck.engine.settings.slurm import SlurmConfig, slurm_config
from gpudeck.engine.supervisor.attempt import Supervisor
from gpudeck.engine.supervisor.invocation import Invocation, prepare
from gpudeck.engine.supervisor.observer import Observer
from gpudeck.engine.supervisor.sleeper import Sleeper, reset_signals
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.script import DECLINED_NOTE, batch_output
from gpudeck.engine.targets.slurm.verdicts import may_continue, requeued, verdict

DECLINED = 75  # the exit code of an allocation that had nothing to run
NODE_INTERVAL = 3.0
_PER_NODE = (
    'r=$SLURM_NODEID; export GPUDECK_NODE_RANK=$r NODE_RANK=$r PET_NODE_RANK=$r; [ "$0" != run ] '
    '|| export RANK=$r WORLD_SIZE=$GPUDECK_NODES; exec "$@"'
)


def main() -> NoReturn:
    deck, token, jobs = DeckFolder(sys.argv[1]), sys.argv[2], sys.argv[3:]
    task = os.environ.get("SLURM_ARRAY_TASK_ID") if len(jobs) > 1 else None
    slurm_id = os.environ["SLURM_JOB_ID"]
    if task is not None:
        slurm_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    reset_signals()
    signal.signal(signal.SIGUSR1, lambda *_: None)
    record = _ready_record(deck, int(jobs[int(task or 0)]), token, slurm_id)

    node = _Node(record)
    record = transitions.start(record, node.attempt(len(record.attempts) + 1, slurm_id))
    folder = AttemptFolder.latest(deck, record)
    folder.create()
    folder.write("start", record.attempt._asdict())
    _tell_daemon(deck, record)
    result = _BatchSupervisor(deck, record, node).run()
    _tell_daemon(deck, record)
    if result is None or result.stopped == "signal":
        sys.exit(1)
    ended = transitions.conclude(record, result)
    if ended.state == "queued":  # the same Slurm job again, so that its dependants keep waiting
        with suppress(SlurmError):  # failing that, the daemon submits a new one
            call(["scontrol", "requeue", slurm_id], os.environ)
            time.sleep(60)  # until Slurm ends us
    sys.exit(0 if ended.state == "done" else result.exit_code or 1)


def _ready_record(deck: DeckFolder, job: int, token: str, slurm_id: str) -> Record:
    """Slurm decides when a job may start, and the job folders whether it still should."""
    record = _current(deck, job)
    if not (record and record.remote and record.remote.token == token) or record.remote.withdrawn:
        _decline("this submission was withdrawn")
    if record.remote.id not in (None, slurm_id):
        _decline("it was submitted twice")
    handed = record.remote.parents
    if record.state in STARTED:
        folder, now = AttemptFolder.latest(deck, record), time.time()
        result = verdict(
            record, folder.status() or Status(now), requeued(batch_output(deck, record)), now
        )
        folder.write("result", result.to_json())
        record = replay(deck, record)
    parents: dict[int, Outcome] = {}
    for need in record.spec.needs:
        for parent in filter(None, (_current(deck, job) for job in need.jobs)):
            # Slurm has seen its submission end, though a killed job cannot write that down.
            over = parent.remote and parent.remote.id == handed.get(str(parent.id), "")
            known = outcome_of(parent.state, parent.reason)
            guess: State = "done" if need.mode == "done" else "failed"
            parents[parent.id] = guess if over and parent.state in STARTED else known
    record = transitions.settle(record._replace(ready=False), parents, time.time())
    if not record.ready or os.path.exists(f"{deck.requests}/cancel-{job}"):
        _decline(f"the job is {record.state}")
    return record


def _current(deck: DeckFolder, job: int) -> Record | None:
    record = JobFolder(deck, job).read()
    return record and replay(deck, record)


def _decline(why: str) -> NoReturn:
    print(DECLINED_NOTE, why, flush=True)
    sys.exit(DECLINED)


def _tell_daemon(deck: DeckFolder, record: Record) -> None:
    """It then need not look into the folder of every job that waits."""
    with suppress(OSError):
        os.close(os.open(f"{deck.slurm}/news/{record.id}", os.O_WRONLY | os.O_CREAT, 0o600))


class _Node:
    """The compute node's GPUs, of which only the allocation's are ours."""

    def __init__(self, record: Record) -> None:
        self._job, self._wanted = record.id, bool(record.spec.options.gpus)
        self._probe, self._occupancy = GpuProbe(patience=WAKE_TIMEOUT), Occupancy()
        self._holder: Holder | None = None
        self.report = GpuReport(0)

    def attempt(self, number: int, slurm_id: str) -> AttemptRecord:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if self._wanted else []
        gpus = self._probe.sample().gpus if self._wanted else ()
        ours = [gpu for gpu in gpus if Slot(gpu.uuid, gpu.index, "").named_by(visible)]
        indices = [gpu.index for gpu in ours] or [int(name) for name in visible if name.isdecimal()]
        uuids, token = tuple(gpu.uuid for gpu in ours), os.urandom(12).hex()
        self._holder = Holder(self._job, uuids, None, processes.read_process(os.getpid()), token)
        return AttemptRecord(
            number, token, processes.boot_id(), time.time(), tuple(indices), uuids, False, slurm_id
        )

    def sample(self, settings: Settings) -> GpuReport:
        assert self._holder is not None
        now = time.time()
        if self._holder.uuids:
            found = self._occupancy.assess(self._probe.sample(), [self._holder], settings, now)[0]
            self.report = found._replace(gpus=tuple(gpu for gpu in found.gpus if gpu.jobs))
        self.report = self.report._replace(time=now)
        return self.report


class _BatchSupervisor(Supervisor):
    signals = (*Supervisor.signals, signal.SIGUSR1)

    def __init__(self, deck: DeckFolder, record: Record, node: _Node) -> None:
        super().__init__(deck, record)
        self._node = node
        self._config = SlurmConfig()
        with suppress(UserError):
            self._config = slurm_config(self._settings.targets, self._options.target or "slurm")

    def _read_settings(self) -> Settings:
        with suppress(UserError):
            return read_settings(settings_path())
        return Settings()

    def _report(self) -> GpuReport:
        if time.time() - self._node.report.time >= NODE_INTERVAL:
            report = self._node.sample(self._settings)
            about = {"host": os.environ.get("SLURMD_NODENAME"), "memory": system_memory()}
            with suppress(OSError):  # for the panels on the login node
                self._folder.write("node", {**about, "gpus": report.to_json()})
        return self._node.report

    def _run_job(self, sleeper: Sleeper) -> Status:
        status = super()._run_job(sleeper)
        if self._stopped != "continue" or may_continue(self._record, status.summary):
            return status
        self._stopped, evidence = "time_limit", "Stopped at its time limit, with no checkpoint."
        self._folder.say(evidence)
        advice = "Have it save under its --output, as another allocation would start afresh."
        return status.with_diagnosis(Diagnosis("time_limit", evidence, None, advice))

    def _prepare(self, earlier: RunSummary | None) -> Invocation:
        # Our own environment is the submitter's, with the set-up lines and the allocation added.
        inherited = {k: v for k, v in os.environ.items() if k not in OWN_VARIABLES}
        found = prepare(self._deck, self._record, earlier, inherited)
        options, variables = self._options, found.environment
        variables["GPUDECK_GPUS"] = str(options.gpus)
        variables["CUDA_VISIBLE_DEVICES"] = inherited.get("CUDA_VISIBLE_DEVICES", "")
        if options.gpus and "CUDA_VISIBLE_DEVICES" not in inherited:  # it has the whole node
            del variables["CUDA_VISIBLE_DEVICES"]
        if options.nodes == 1:
            return found
        variables.update(dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), os.uname().nodename))
        variables.update(
            dict.fromkeys(("GPUDECK_NODES", "NNODES", "PET_NNODES"), str(options.nodes))
        )
        srun = ["srun", f"--ntasks={options.nodes}", "--ntasks-per-node=1", "--export=ALL"]
        srun += [
            "--kill-on-bad-exit=1",
            *([f"--cpus-per-task={options.cpus}"] * bool(options.cpus)),
        ]
        each = ["/bin/sh", "-c", _PER_NODE, self._record.spec.kind]
        return found._replace(
            command=[*srun, *each, *found.command], adapted=[*srun, *each, *found.adapted]
        )

    def _terminate(self) -> None:
        if self._options.nodes > 1 and self._tree.wait_status is None:
            with suppress(SlurmError):  # on SIGTERM, srun would kill its tasks outright
                call(
                    ["scancel", "--signal=TERM", self._record.attempt.remote_id or ""],
                    os.environ,
                    timeout=20,
                )
                return
        super()._terminate()

    def _obey(self, signals: set[int], observer: Observer) -> None:
        super()._obey(signals, observer)
        limit = self._options.time or self._config.time
        held = self._stopwatch.since_start  # Slurm's clock runs on while a job is paused
        near = limit and held >= limit - self._lead()
        running = self._kill_at is None and not self._stopped
        warned = near or signal.SIGUSR1 in signals
        if running and warned and may_continue(self._record, None):
            self._stop("continue")

    def _lead(self) -> float:
        limit = self._options.time or self._config.time
        return min(self._config.warning, limit / 4) if limit else self._config.warning

    def _grace(self, why: str) -> float:
        # Some of the time is kept for the requeue, which must come before the limit does.
        return self._lead() * 0.9 if why == "continue" else super()._grace(why)
