"""Gives a supervisor on a compute node its GPUs, its command and its time limit."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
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
from gpudeck.engine.model.stack import Stack
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.gpus import WAKE_TIMEOUT, GpuProbe
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.scheduling.occupancy import GpuHolder, Occupancy
from gpudeck.engine.scheduling.visibility import allocated_gpus
from gpudeck.engine.settings.config_file import Settings, read_settings, settings_path
from gpudeck.engine.settings.targets import SlurmConfig, target_config
from gpudeck.engine.supervisor.invocation import Invocation, prepare
from gpudeck.engine.supervisor.site import Site
from gpudeck.engine.targets.job_source import FoundJob
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.clock import Standing, TimeLimit, standing
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.steps import allocation_of, stacks_inside
from gpudeck.engine.targets.slurm.verdicts import may_continue, verdict

NODE_INTERVAL = 3.0
_SRUN = re.compile(r"(?:^|[\s;&|(/])srun(?:\s|$)")
_PER_NODE = (
    'r=$SLURM_NODEID; export GPUDECK_NODE_RANK=$r NODE_RANK=$r PET_NODE_RANK=$r; [ "$0" != run ] '
    '|| export RANK=$r WORLD_SIZE=$GPUDECK_NODES; exec "$@"'
)


class NodeGpus:
    """Samples the compute node's GPUs, of which only the allocation's are ours."""

    def __init__(self, record: Record, probe: GpuProbe | None = None) -> None:
        self._job, self._wanted = record.id, bool(record.spec.options.gpus)
        self._probe, self._occupancy = probe or GpuProbe(patience=WAKE_TIMEOUT), Occupancy()
        self._holder: GpuHolder | None = None
        self.report = GpuReport(0)

    def attempt(self, number: int, slurm_id: str) -> AttemptRecord:
        """Return the record of a new attempt on the allocation's GPUs."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if self._wanted else []
        ours = allocated_gpus(visible, self._probe.sample().gpus if self._wanted else ())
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

    has_own_scheduler = True

    def __init__(self, deck: DeckFolder, record: Record, node: NodeGpus) -> None:
        super().__init__(deck, record)
        self._node, self._options = node, record.spec.options
        self._folder = AttemptFolder.latest(deck, record)
        config = SlurmConfig()
        with suppress(UserError):
            config = target_config(self.settings().targets, self._options.target or "slurm")
        self.time_limit = None  # Slurm's own clock and rules decide
        self._slurm_id = record.attempt.remote_id or ""
        self._limit = TimeLimit(self._slurm_id, config.warning)
        self._standing: Standing | None = None
        self._signalled = self._steps_signalled = False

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
        if "SLURM_OPEN_MODE" not in {**found.submitter.environment, **options.variables()}:
            variables.pop("SLURM_OPEN_MODE", None)  # it is for our batch output, not for srun's
        variables["SLURM_SUBMIT_DIR"] = found.cwd  # the jobs of one array may differ in it
        variables["CUDA_VISIBLE_DEVICES"] = inherited.get("CUDA_VISIBLE_DEVICES", "")
        if options.gpus and "CUDA_VISIBLE_DEVICES" not in inherited:  # it has the whole node
            del variables["CUDA_VISIBLE_DEVICES"]
        if options.nodes == 1:
            return found
        variables.update(dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), os.uname().nodename))
        variables.update(
            dict.fromkeys(("GPUDECK_NODES", "NNODES", "PET_NNODES"), str(options.nodes))
        )
        if _SRUN.search(found.command[-1 if self.record.spec.shell else 0]):
            return found  # it starts its own tasks on the other nodes
        srun = ["srun", f"--ntasks={options.nodes}", "--ntasks-per-node=1", "--export=ALL"]
        srun.append("--kill-on-bad-exit=1")
        if options.cpus:
            srun.append(f"--cpus-per-task={options.cpus}")
        each = ["/bin/sh", "-c", _PER_NODE, self.record.spec.kind]
        return found._replace(
            command=[*srun, *each, *found.command], adapted=[*srun, *each, *found.adapted]
        )

    def stacks_on_other_nodes(self) -> list[Stack]:
        record = self.record
        is_packed = record.remote and record.remote.packed  # a point keeps to one node
        if is_packed or os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1":
            return []
        try:
            return stacks_inside(allocation_of(FoundJob(self.deck, record)), record.attempt.token)
        except UserError as error:
            return [Stack(0, role="nodes", problem=str(error))]

    def reason_to_stop(self, seconds_run: float) -> str | None:
        return "continue" if may_continue(self.record, None) and self._limit.is_near() else None

    def grace(self, why: str, settings: Settings) -> float:
        if why == "continue":  # the rest is for the requeue, which must come before the limit
            return (self._limit.ends_at - time.time()) * 0.9
        return super().grace(why, settings)

    def send_sigterm(self, members: Sequence[Process]) -> set[int]:
        """Signal srun's tasks through Slurm, as srun would answer SIGTERM by killing them."""
        launchers = {process.pid for process in members if process.name == "srun"}
        if launchers and not self._steps_signalled:
            self._steps_signalled = True
            if not self.is_ending(signalled=False):  # or else Slurm has signalled them
                self.signal_steps()
        return launchers

    def signal_steps(self) -> None:
        """Send SIGTERM to the tasks of each step that the job has started."""
        with suppress(SlurmError):
            call(
                ["scancel", "--signal=TERM", self._slurm_id], os.environ, timeout=20, shielded=True
            )

    def cancel(self) -> bool:
        """Leave the signal to Slurm, which the daemon asks too, so that the job gets only one."""
        try:
            call(["scancel", self._slurm_id], os.environ, timeout=20, shielded=True)
        except SlurmError as error:
            return error.final  # it is ending already
        return True

    def is_ending(self, *, signalled: bool) -> bool:
        self._standing, self._signalled = standing(self._slurm_id), signalled
        return self._standing.is_ending if self._standing else signalled

    def final_result(self, result: Status) -> Status:
        """Settle a preemption with a grace time, and a stop that left nothing to go on from."""
        if result.stopped == "signal" and self._standing and self._standing.preempted:
            if result.exit_code == 0 and not (self._signalled or result.tally.partial):
                return result.with_diagnosis(None)._replace(stopped=None)  # nobody asked it to end
            return verdict(self.record, result, SlurmJob("", "PREEMPTED"), result.time)
        if result.stopped != "continue" or may_continue(self.record, result.summary):
            return result
        evidence = "Stopped at its time limit, with no checkpoint."
        self._folder.say(evidence)
        advice = "Have it save under its --output, as another allocation would start afresh."
        diagnosis = Diagnosis("time_limit", evidence, None, advice)
        return result.with_diagnosis(diagnosis)._replace(stopped="time_limit")
