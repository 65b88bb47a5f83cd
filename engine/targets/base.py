"""What gpudeck asks of a kind of place where jobs run, such as this machine or a cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

    from gpudeck.engine.daemon_step import DaemonStep
    from gpudeck.engine.home import DeckFolder
    from gpudeck.engine.jobs.outcome import Status
    from gpudeck.engine.jobs.record import Record, Spec
    from gpudeck.engine.jobs.shell_environment import ShellEnvironment
    from gpudeck.engine.model.cluster import Cluster
    from gpudeck.engine.model.finding import Verdict
    from gpudeck.engine.model.options import JobOptions
    from gpudeck.engine.model.stack import Stack
    from gpudeck.engine.probes.joining import Visit
    from gpudeck.engine.settings.config_file import Settings
    from gpudeck.engine.store.queries import Reader
    from gpudeck.engine.store.store import Store
    from gpudeck.engine.store.writes import Transaction
    from gpudeck.engine.supervisor.launcher import Launcher
    from gpudeck.engine.targets.job_source import FoundJob, JobSource


class SubmitContext(Protocol):
    """The part of a submission that a target may use."""

    store: Store
    settings: Settings
    submitter: ShellEnvironment
    memo: dict[Any, Any]  # shared by all jobs of the submission
    names_target: bool  # whether the job that is being checked said where it is to run

    def warn(self, message: str) -> None:
        """Show a warning, once for the whole submission."""

    def once(self, key: object, work: Callable[[], Any]) -> Any:
        """Return what the work gives, doing it only the first time that the key is seen."""

    def environment(self, options: JobOptions) -> dict[str, str]:
        """Return the variables that a job with these options would get."""

    def other_targets_hint(self) -> str | None:
        """Return the first `hint` that a target has for the submitter's shell."""

    def queue(self, specs: list[Spec]) -> list[Record]:
        """Store checked jobs, and wake the daemon."""


class Checker(Protocol):
    """Checks the jobs of one submission against one kind of target."""

    def shares_our_programs(self, options: JobOptions) -> bool:
        """Say whether a program that is missing here will be missing for the job too."""

    def check(self, spec: Spec, wants_gpu: bool) -> Spec:
        """Return the spec with its GPU count settled, or raise if the job could never run."""

    def gpu_memory(self, spec: Spec) -> int | None:
        """Return the most memory that a checked job can have on one GPU, if that is known."""

    def admit(self, store: Transaction) -> None:
        """Store what the daemon must know, in the transaction that stores the jobs."""


class Target(Protocol):
    """A kind of place where jobs run. Every command may load it, so it imports on demand."""

    def checker(self, context: SubmitContext) -> Checker:
        """Return the checker for one submission."""

    def hint(self, environment: Mapping[str, str]) -> str | None:
        """Tell a user with no GPUs how to run jobs here, if a shell like this one could."""

    def refusal_of_script(
        self, text: str, folder: str, environment: Mapping[str, str]
    ) -> str | None:
        """Return the target's own words against a batch script that we could not read."""

    def needs_daemon(self, deck: DeckFolder, store: Reader) -> bool:
        """Say whether the daemon should start this target's step."""

    def daemon_step(self, deck: DeckFolder, launcher: Launcher) -> DaemonStep:
        """Return the step that starts, follows and ends this target's attempts."""

    def cluster_name(self, deck: DeckFolder, environment: Mapping[str, str]) -> str | None:
        """Name the cluster that a shell reaches, in the same way on each of its login nodes."""

    def adopt(self, store: Transaction, environment: Mapping[str, str]) -> None:
        """Store what a daemon needs in order to reach the target as this shell does."""

    def cancel_without_daemon(self, record: Record) -> None:
        """Do what can be done to stop another host's job, as that host may be down."""

    def reconcile(self, deck: DeckFolder, record: Record, result: Status) -> Status:
        """Add to an attempt's result what only the target knows, without asking its daemon."""

    def run_shell(self, context: SubmitContext, spec: Spec, say: Callable[[str], None]) -> int:
        """Run a job on the caller's terminal, and return its exit status."""

    def attach(self, job: FoundJob, command: Sequence[str]) -> Visit:
        """Return how to run a command, or a shell, where a started job runs."""

    def stacks(self, job: FoundJob) -> list[Stack]:
        """Read the stacks of a started job that has no supervisor to ask."""

    def accounted(self, remote_ids: Sequence[str]) -> dict[str, Status]:
        """Return the CPU time and peak memory that the target's own accounts have for these."""

    def doctor(self, settings: Settings, has_gpus: Callable[[], bool]) -> Iterator[Verdict]:
        """Check that the targets of this kind in the settings would take a job."""

    def cluster(self, store: Store, wait: float) -> Cluster | None:
        """Return the GPUs of the target's nodes, waiting up to `wait` seconds for a recent look."""

    def partitions(self) -> list[str]:
        """Ask for the names of the partitions that jobs may go to."""

    def reaches_cluster(self) -> bool:
        """Say whether this shell reaches a cluster of this kind, with no settings."""

    def unmanaged_jobs(self, deck: DeckFolder) -> JobSource | None:
        """Return the user's jobs on this target that gpudeck did not start, if any are known."""
