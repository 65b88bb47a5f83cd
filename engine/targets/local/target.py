"""This machine as a target."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

    from gpudeck.engine.daemon_step import DaemonStep
    from gpudeck.engine.home import DeckFolder
    from gpudeck.engine.jobs.outcome import Status
    from gpudeck.engine.jobs.record import Record, Spec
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


class LocalTarget:
    """The `Target` whose jobs the deck's own daemon schedules and starts."""

    def checker(self, context: SubmitContext) -> Checker:
        from gpudeck.engine.targets.local.checks import LocalChecker

        return LocalChecker(context)

    def hint(self, environment: Mapping[str, str]) -> None:
        """Return nothing, as jobs run here unless they ask for another place."""

    def refusal_of_script(
        self, text: str, folder: str, environment: Mapping[str, str]
    ) -> str | None:
        return None

    def needs_daemon(self, deck: DeckFolder, store: Reader) -> bool:
        return True  # it also samples the GPUs for consoles

    def daemon_step(self, deck: DeckFolder, launcher: Launcher) -> DaemonStep:
        from gpudeck.engine.targets.local.runner import LocalRunner

        return LocalRunner(deck, launcher)

    def cluster_name(self, deck: DeckFolder, environment: Mapping[str, str]) -> None:
        """Return nothing, as no other host can run this machine's jobs."""

    def adopt(self, store: Transaction, environment: Mapping[str, str]) -> None:
        """Store nothing, as the daemon is on this machine."""

    def cancel_without_daemon(self, record: Record) -> None:
        """Do nothing, as only its own host can signal it."""

    def reconcile(self, deck: DeckFolder, record: Record, result: Status) -> Status:
        return result

    def run_shell(self, context: SubmitContext, spec: Spec, say: Callable[[str], None]) -> int:
        from gpudeck.engine.targets.local.shell import run_on_terminal

        return run_on_terminal(context, spec, say)

    def attach(self, job: FoundJob, command: Sequence[str]) -> Visit:
        from gpudeck.engine.targets.local.attaching import attach

        return attach(job, command)

    def stacks(self, job: FoundJob) -> list[Stack]:
        from gpudeck.engine.probes.processes import find_by_identity
        from gpudeck.engine.probes.stacks import job_processes, stacks_of

        root = find_by_identity(job.record.attempt.token)
        return stacks_of(job_processes([root.pid])) if root else []

    def accounted(self, remote_ids: Sequence[str]) -> dict[str, Status]:
        return {}

    def doctor(self, settings: Settings, has_gpus: Callable[[], bool]) -> Iterator[Verdict]:
        """Find nothing, as `doctor` checks this machine for every kind of target."""
        return iter(())

    def cluster(self, store: Store, wait: float) -> None:
        """Return nothing, as one machine has no nodes."""

    def partitions(self) -> list[str]:
        return []

    def reaches_cluster(self) -> bool:
        return False

    def unmanaged_jobs(self, deck: DeckFolder) -> JobSource:
        from gpudeck.engine.targets.local.by_hand.source import RunsByHand

        return RunsByHand(deck)
