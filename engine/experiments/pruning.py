"""Stops the runs that trail in sweeps that set `prune`, as a step of the daemon."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING

from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.experiments.fair_comparison import batch_of, seed_of
from gpudeck.engine.experiments.sweep_member import SweepMember
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.seeds import setting_of
from gpudeck.engine.store.queries import Reader, in_ids
from gpudeck.engine.targets.attempts import pass_on_requests

if TYPE_CHECKING:
    from gpudeck.engine.experiments.sweep_metrics import SweepMetrics

INTERVAL = 0.5


class Pruner(DaemonStep):
    """Reads the runs' metrics after one pass has committed, and stops laggards in the next."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._metrics: SweepMetrics | None = None
        self.forget()

    def forget(self) -> None:
        self._revision = -1
        self._running: dict[tuple[int, int], Record | None] = {}  # by id and revision
        self._pools: dict[str | None, list[SweepMember]] = {}
        self._trailing: list[tuple[Record, list[int]]] = []  # each with the runs that lead it
        self._looked_at = 0.0

    def close(self) -> None:
        self._metrics = None

    def advance(self, this: Pass) -> None:
        trailing, self._trailing = self._trailing, []
        for judged, leaders in trailing:
            self._prune(this, judged, leaders)
        if (revision := this.store.revision) != self._revision or trailing:
            self._revision = revision
            self._refresh(this.store)
        if not self._pools:
            self._metrics = None
            return
        this.again_within(INTERVAL)
        if abs(this.store.now - self._looked_at) >= INTERVAL * 0.9:
            self._looked_at = this.store.now
            this.afterwards.append(partial(self._judge, this))

    def _refresh(self, store: Reader) -> None:
        known, self._running, self._pools = self._running, {}, {}
        for row in store.select("id, revision", "state = 'running' AND sweep IS NOT NULL"):
            record = known[row] if row in known else store.record(row[0])
            if record and (record.stop or record.spec.experiment.prune is None):
                record = None
            self._running[row] = record
            if record and (pool := record.spec.experiment.pool) not in self._pools:
                self._pools[pool] = _members(store, record)

    def _judge(self, this: Pass) -> None:
        from gpudeck.engine.experiments.sweep_metrics import SweepMetrics

        self._metrics = self._metrics or SweepMetrics(self._deck)
        runs = [(r, self._pools[r.spec.experiment.pool]) for r in self._running.values() if r]
        self._trailing = self._metrics.trailing(runs)
        if self._trailing:
            this.again_within(0)

    def _prune(self, this: Pass, judged: Record, leaders: list[int]) -> None:
        record = this.store.record(judged.id)
        if not record or (record.state, record.attempts, record.stop) != (
            "running",
            judged.attempts,
            None,
        ):
            return
        # A better run must be left, or runs that led at different steps could prune each other.
        alive = this.store.records(f"{in_ids(leaders[:200])} AND state IN ('running', 'done')")
        if not any(leader.stop is None for leader in alive):
            return
        members = self._pools.get(record.spec.experiment.pool, [])
        settings = {member.setting for member in members if member.id == record.id}
        seeds = this.store.records(in_ids(m.id for m in members if m.setting in settings))
        if any(seed.state == "done" for seed in seeds):
            return
        for seed in seeds:
            if seed.state in ("running", "queued") and not seed.stop:
                seed = transitions.stop(seed, "prune", this.store.now)
                if seed.state == "pruned":
                    seed = seed._replace(reason=f"#{record.id}, another seed of it, trailed")
                else:
                    this.afterwards.append(partial(pass_on_requests, self._deck, seed))
                this.store.save(seed)


def _members(store: Reader, record: Record) -> list[SweepMember]:
    """List the runs that are compared with this one, and itself."""
    columns = "coalesce(key, id), id, attempt, state, json_extract(record, '$.spec.params')"
    where = "sweep = ? AND instr(record, ?)", record.spec.sweep, record.spec.experiment.pool
    over, members = seed_of(record.spec.options.over, record.spec.params), {}
    for key, job, attempts, state, stored in store.select(columns, *where):
        params = json.loads(stored or "{}")
        setting = setting_of(params, over) if over and over in params else f"#{job}"
        members[key] = SweepMember(job, attempts, state, setting, batch_of(params))
    return list(members.values())
