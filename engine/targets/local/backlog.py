"""The daemon's copy of the local jobs that are ready to start, refreshed by revision."""

from __future__ import annotations

from collections.abc import Mapping

from gpudeck.engine.scheduling.inputs import Demand, WaitingJob
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.local.gpu_trials import gpus_to_avoid


class Backlog:
    """Holds the local jobs that are ready to start, as the scheduler takes them."""

    def __init__(self) -> None:
        self.jobs: dict[int, WaitingJob] = {}
        self.terminals: dict[int, str] = {}  # the clients that wait to run a shell
        self._reasons: dict[int, str | None] = {}
        self._revision: int | None = None

    def refresh(self, store: Transaction) -> None:
        """Read the jobs that have changed since the last call."""
        if self._revision is None or store.fact("removed_at", 0) > self._revision:
            self.jobs, self.terminals, self._reasons = {}, {}, {}
            changed = store.ids("state = 'queued'")
        else:
            changed = store.ids_changed_since(self._revision)
        demands: dict[Demand, Demand] = {}
        for job in changed:
            self.drop(job)
            record = store.record(job)
            if record and record.ready and record.spec.is_local and not record.remote:
                demand = Demand.of(record.spec)._replace(avoid=gpus_to_avoid(record))
                demand = demands.setdefault(demand, demand)
                self.jobs[job] = WaitingJob(
                    job, record.spec.options.priority, demand, record.queued_at
                )
                self._reasons[job] = record.reason
                if record.spec.terminal:
                    self.terminals[job] = record.spec.terminal
        self._revision = store.seal()

    def drop(self, job: int) -> None:
        for table in (self.jobs, self.terminals, self._reasons):
            table.pop(job, None)

    def explain(self, store: Transaction, reasons: Mapping[int, str]) -> None:
        """Store the reasons that have changed, without having to read those jobs back."""
        changed = {job: why for job, why in reasons.items() if self._reasons[job] != why}
        self.refresh(store)
        store.set_reasons(changed)
        self._reasons.update(changed)
        self._revision = store.seal()
