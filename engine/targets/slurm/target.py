"""A Slurm cluster as a target."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from gpudeck.common.errors import UserError
from gpudeck.engine.home import allocation_id
from gpudeck.engine.store.queries import FOR_CLUSTER
from gpudeck.engine.targets.slurm.paths import plain_list
from gpudeck.engine.targets.slurm.site_features import has_slurm, optional_features

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

    from gpudeck.engine.daemon_step import DaemonStep
    from gpudeck.engine.home import DeckFolder
    from gpudeck.engine.jobs.outcome import Status
    from gpudeck.engine.jobs.record import Record, Spec
    from gpudeck.engine.model.cluster import Cluster
    from gpudeck.engine.model.finding import Verdict
    from gpudeck.engine.model.stack import Stack
    from gpudeck.engine.probes.joining import Visit
    from gpudeck.engine.settings.config_file import Settings
    from gpudeck.engine.store.queries import Reader
    from gpudeck.engine.store.store import Store
    from gpudeck.engine.store.writes import Transaction
    from gpudeck.engine.supervisor.launcher import Launcher
    from gpudeck.engine.targets.base import Checker, SubmitContext
    from gpudeck.engine.targets.job_source import FoundJob, JobSource

SLURM_HINT = (
    "Jobs run on this machine, which has Slurm and no GPUs, as a login node does. For the cluster, "
    "pass --target slurm or put `target: slurm` in the settings; to stay here, pass --target local."
)


class SlurmTarget:
    """The `Target` whose jobs are handed to Slurm, and supervised in their allocations."""

    def checker(self, context: SubmitContext) -> Checker:
        from gpudeck.engine.targets.slurm.checks import SlurmChecker

        return SlurmChecker(context)

    def hint(self, environment: Mapping[str, str]) -> str | None:
        on_login_node = not allocation_id(environment) and has_slurm(environment)
        return SLURM_HINT if on_login_node else None

    def refusal_of_script(
        self, text: str, folder: str, environment: Mapping[str, str]
    ) -> str | None:
        from gpudeck.engine.targets.slurm.script_checks import refusal

        return refusal(text, folder, environment)

    def needs_daemon(self, deck: DeckFolder, store: Reader) -> bool:
        from gpudeck.engine.watchers import is_watched

        return store.any(FOR_CLUSTER) or is_watched(deck, "cluster")

    def daemon_step(self, deck: DeckFolder, launcher: Launcher) -> DaemonStep:
        from gpudeck.engine.targets.slurm.runner import SlurmRunner

        return SlurmRunner(deck)

    def cluster_name(self, deck: DeckFolder, environment: Mapping[str, str]) -> str | None:
        from gpudeck.engine.targets.slurm.identity import cluster_name

        return cluster_name(deck, environment)

    def adopt(self, store: Transaction, environment: Mapping[str, str]) -> None:
        from gpudeck.engine.targets.slurm.checks import adopt_cluster

        adopt_cluster(store, environment)

    def cancel_without_daemon(self, record: Record) -> None:
        from gpudeck.engine.targets.slurm.client import SlurmError, call

        if record.remote and record.remote.id and not record.remote.packed:
            try:
                call(["scancel", record.remote.id], os.environ)
            except SlurmError as error:
                raise UserError(f"The job will stop, but scancel failed: {error}.") from None

    def reconcile(self, deck: DeckFolder, record: Record, result: Status) -> Status:
        """Learn from the batch output why Slurm signalled the job."""
        from gpudeck.engine.jobs.folder import AttemptFolder
        from gpudeck.engine.targets.slurm.queries import SlurmJob
        from gpudeck.engine.targets.slurm.script import batch_output
        from gpudeck.engine.targets.slurm.verdicts import state_from_output, verdict

        if result.stopped != "signal" or not record.remote:
            return result
        state = state_from_output(batch_output(deck, record))
        if "cancel" in AttemptFolder.latest(deck, record).requests():
            record = record._replace(stop="cancel")
        return verdict(record, result, SlurmJob("", state, state), time.time())

    def run_shell(self, context: SubmitContext, spec: Spec, say: Callable[[str], None]) -> int:
        from gpudeck.engine.targets.slurm.shell import exec_srun

        exec_srun(context, spec)

    def attach(self, job: FoundJob, command: Sequence[str]) -> Visit:
        from gpudeck.engine.targets.slurm.steps import allocation_of, attach

        return attach(allocation_of(job), job.record.attempt.token, command)

    def stacks(self, job: FoundJob) -> list[Stack]:
        from gpudeck.engine.targets.slurm.steps import allocation_of, stacks_inside

        return stacks_inside(allocation_of(job))

    def accounted(self, remote_ids: Sequence[str]) -> dict[str, Status]:
        """Ask sacct, in one call. Where it cannot answer, nothing is known."""
        from gpudeck.engine.targets.slurm.accounting import accounted
        from gpudeck.engine.targets.slurm.client import SlurmError
        from gpudeck.engine.targets.slurm.plain.records import status_of

        try:
            jobs = accounted(os.environ, ids=remote_ids) if remote_ids else {}
        except SlurmError:
            return {}
        return {name: status_of(jobs[name]) for name in remote_ids if name in jobs}

    def doctor(self, settings: Settings, has_gpus: Callable[[], bool]) -> Iterator[Verdict]:
        from gpudeck.engine.targets.slurm.checks import try_targets

        if settings.runs_locally and has_slurm(os.environ) and not has_gpus():
            yield "warning", "jobs would run on this machine", SLURM_HINT
        yield from try_targets(settings)
        if self.reaches_cluster():
            yield from optional_features()

    def cluster(self, store: Store, wait: float) -> Cluster:
        from gpudeck.engine.targets.slurm.overview import watch

        return watch(store, wait)

    def partitions(self) -> list[str]:
        from gpudeck.engine.targets.slurm.site_rules import ask_rules

        return list(ask_rules(os.environ).partitions) if self.reaches_cluster() else []

    def unmanaged_jobs(self, deck: DeckFolder) -> JobSource | None:
        if not (self.reaches_cluster() or os.path.exists(plain_list(deck))):
            return None
        from gpudeck.engine.targets.slurm.plain.source import PlainJobs

        return PlainJobs(deck)

    def reaches_cluster(self) -> bool:
        """Say yes where sbatch is on the path, unless the GPUs are simulated, as in the demo."""
        return not os.environ.get("GPUDECK_SIMULATE") and has_slurm(os.environ)
