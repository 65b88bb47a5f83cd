"""Gives a supervisor on a compute node its GPUs, its command and its time limit."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.common.memory import system_memory
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record
from gpudeck.engine.jobs.shell_environment import OWN_VARIABLES
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.run import Diagnosis, RunSummary
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.gpus import WAKE_TIMEOUT, GpuProbe
from gpudeck.engine.scheduling.inputs import Slot
from gpudeck.engine.scheduling.occupancy import GpuHolder, Occupancy
from gpudeck.engine.settings.config_file import Settings, read_settings, settings_path
from gpudeck.engine.settings.targets import SlurmConfig, target_config
from gpudeck.engine.supervisor.invocation import Invocation, prepare
from gpudeck.engine.supervisor.site import Site
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.verdicts import may_continue

NODE_INTERVAL = 3.0
_PER_NODE = (
    'r=$SLURM_NODEID; export GPUDECK_NODE_RANK=$r NODE_RANK=$r PET_NODE_RANK=$r; [ "$0" != run ] '
    '|| export RANK=$r WORLD_SIZE=$GPUDECK_NODES; exec "$@"'
)


class NodeGpus:
    """Samples the compute node's GPUs, of which only the allocation's are ours."""

    def __init__(self, record: Record) -> None:
        self._job, self._wanted = record.id, bool(record.spec.options.gpus)
        self._probe, self._occupancy = GpuProbe(patience=WAKE_TIMEOUT), Occupancy()
        self._holder: GpuHolder | None = None
        self.report = GpuReport(0)

    def attempt(self, number: int, slurm_id: str) -> AttemptRecord:
        """Return the record of a new attempt on the allocation's GPUs."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if self._wanted else []
        gpus = self._probe.sample().gpus if self._wanted else ()
        ours = [gpu for gpu in gpus if Slot(gpu.uuid, gpu.index, "").named_by(visible)]
        indices = [gpu.index for gpu in ours] or [int(name) for name in visible if name.isdecimal()]
        uuids, token = tuple(gpu.uuid for gpu in ours), os.urandom(12).hex()
        self._holder = GpuHolder(self._job, uuids, None, processes.read_process(os.getpid()), token)
        return AttemptRecord(
            number, token, processes.boot_id(), time.time(), tuple(indices), uuids, False, slurm_id
        )

    def sample(self, settings: Settings) -> GpuReport:
        assert self._holder is not None
        now = time.time()
        if self._holder.uuids:
            found = self._occupancy.assess(self._probe.sample(), [self._holder], settings, now)[0]
            used = [gpu for gpu in found.gpus if gpu.jobs or len(gpu.foreign) < len(gpu.processes)]
            self.report = found._replace(gpus=tuple(used))
        self.report = self.report._replace(time=now)
        return self.report


class Allocation(Site):
    """The `Site` of an attempt on a compute node, where there is no daemon."""

    signals = (signal.SIGUSR1,)  # Slurm's warning that the time limit is near
    has_own_scheduler = True

    def __init__(self, deck: DeckFolder, record: Record, node: NodeGpus) -> None:
        super().__init__(deck, record)
        self._node, self._options = node, record.spec.options
        self._folder = AttemptFolder.latest(deck, record)
        config = SlurmConfig()
        with suppress(UserError):
            config = target_config(self.settings().targets, self._options.target or "slurm")
        self._limit = self._options.time or config.time
        self._time_to_save = min(config.warning, self._limit / 4) if self._limit else config.warning

    def settings(self) -> Settings:
        with suppress(UserError):
            return read_settings(settings_path())
        return Settings()

    def gpu_report(self, settings: Settings) -> GpuReport:
        if time.time() - self._node.report.time >= NODE_INTERVAL:
            report = self._node.sample(settings)
            about = {"host": os.environ.get("SLURMD_NODENAME"), "memory": system_memory()}
            with suppress(OSError):  # for the panels on the login node
                self._folder.write("node", {**about, "gpus": report.to_json()})
        return self._node.report

    def invocation(self, earlier: RunSummary | None) -> Invocation:
        # Our own environment is the submitter's, with the set-up lines and the allocation added.
        inherited = {k: v for k, v in os.environ.items() if k not in OWN_VARIABLES}
        found = prepare(self.deck, self.record, earlier, inherited)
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
        srun.append("--kill-on-bad-exit=1")
        if options.cpus:
            srun.append(f"--cpus-per-task={options.cpus}")
        each = ["/bin/sh", "-c", _PER_NODE, self.record.spec.kind]
        return found._replace(
            command=[*srun, *each, *found.command], adapted=[*srun, *each, *found.adapted]
        )

    def reason_to_stop(self, signals: set[int], seconds_held: float) -> str | None:
        near = self._limit and seconds_held >= self._limit - self._time_to_save
        warned = near or signal.SIGUSR1 in signals
        return "continue" if warned and may_continue(self.record, None) else None

    def grace(self, why: str, settings: Settings) -> float:
        if why == "continue":  # the rest is for the requeue, which must come before the limit
            return self._time_to_save * 0.9
        if why == "signal":  # whoever sent it also decides when time is up
            return settings.checkpoint_grace
        return super().grace(why, settings)

    def send_sigterm(self) -> bool:
        """Signal a job on several nodes through Slurm, as srun would kill its tasks outright."""
        if self._options.nodes > 1:
            with suppress(SlurmError):
                slurm_id = self.record.attempt.remote_id or ""
                call(["scancel", "--signal=TERM", slurm_id], os.environ, timeout=20)
                return True
        return False

    def final_result(self, result: Status) -> Status:
        """Fail a job that was stopped to be continued, but has saved nothing to go on from."""
        if result.stopped != "continue" or may_continue(self.record, result.summary):
            return result
        evidence = "Stopped at its time limit, with no checkpoint."
        self._folder.say(evidence)
        advice = "Have it save under its --output, as another allocation would start afresh."
        diagnosis = Diagnosis("time_limit", evidence, None, advice)
        return result.with_diagnosis(diagnosis)._replace(stopped="time_limit")
