"""Keeps Slurm's queue in step with the deck."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.engine import wake
from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.transitions import job_list
from gpudeck.engine.model.state import ENDED, STARTED, State
from gpudeck.engine.settings.targets import SlurmConfig, target_config
from gpudeck.engine.store.queries import FOR_CLUSTER, in_ids
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.attempts import pass_on_requests
from gpudeck.engine.targets.slurm import pack_upkeep, tracking
from gpudeck.engine.targets.slurm.messages import (
    FieldChange,
    JobUpdate,
    Purpose,
    SbatchCall,
    SlurmReply,
    SlurmRequest,
)
from gpudeck.engine.targets.slurm.overview import publish
from gpudeck.engine.targets.slurm.paths import news_folder
from gpudeck.engine.targets.slurm.plain import listing
from gpudeck.engine.targets.slurm.reasons import pending_reason
from gpudeck.engine.targets.slurm.script import token_of
from gpudeck.engine.targets.slurm.setbacks import Setbacks
from gpudeck.engine.targets.slurm.submissions import UnconfirmedSubmissions, sbatch_request
from gpudeck.engine.targets.slurm.to_submit import nice_values, plan_submissions
from gpudeck.engine.targets.slurm.updates import change_for, is_outdated
from gpudeck.engine.targets.slurm.worker import QueueSample, SlurmWorker
from gpudeck.engine.watchers import is_watched

JUST_ACTED = 10.0
# So many changes at once are a part of one large action. We stand back until some seconds are
# quiet, so that Slurm gets one request, and the action does not wait for our work on each part.
FLOOD, QUIET = 200, 2.0
IN_FLIGHT = 8  # so that a controller which has just gone down leaves few submissions in doubt


class SlurmRunner(DaemonStep):
    """Submits the jobs that are ready, follows those in Slurm, and passes on users' changes."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        os.makedirs(news_folder(deck), 0o700, exist_ok=True)
        self._worker = SlurmWorker(deck.runtime("slurm.lock"), partial(wake.wake, deck))
        self._records: dict[int, Record] = {}
        self._revision: int | None = None
        self._applied: QueueSample | None = None
        self._replies: list[SlurmReply] = []  # kept until the pass that uses them is committed
        self._sent: set[Purpose] = set()  # and not yet answered
        self._unconfirmed = UnconfirmedSubmissions()
        self._setbacks = Setbacks()
        self._flooded_at = 0.0
        self._update_again_at: dict[str, float] = {}  # by Slurm's id, after a change that failed

    def advance(self, this: Pass) -> None:
        store, worker = this.store, self._worker
        first = self._revision is None
        if self._refresh(store) >= FLOOD:
            self._flooded_at = store.now
        if 0 <= store.now - self._flooded_at < QUIET:
            this.again_within(QUIET)
            return
        configs = _configs(this, self._records)
        if not self._records:
            self._setbacks, self._update_again_at = Setbacks(), {}
        while not worker.replies.empty():
            self._replies.append(worker.replies.get())
        for reply in self._replies:
            self._take_reply(store, reply, configs)
        sample = worker.sample
        self._follow(this, sample, everything=first or sample is not self._applied)
        states = store.states({p for r in self._records.values() for p in r.spec.parents})
        self._pass_on_changes(this, configs)
        self._explain(this, self._submit(this, states, configs), states, sample)

        watched = is_watched(self._deck, "cluster")
        polls = [config.poll for config in configs.values()]
        remotes = [record.remote for record in self._records.values() if record.remote]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}
        worker.environment = {**inherited, **store.fact("slurm_variables", {})}
        worker.watched = frozenset(remote.id for remote in remotes if remote.id)
        worker.interval = min(polls, default=SlurmConfig.poll) if self._records or watched else None
        if self._records or watched:
            this.keep_alive = True
            this.again_within(1.0)
        if self._records and worker.cluster.problem:
            this.notice = (
                f"Slurm does not answer, so what it last said is stale: {worker.cluster.problem}"
            )
        this.afterwards.append(partial(self._committed, sample, len(self._replies)))
        this.afterwards.append(partial(publish, self._deck, worker.cluster))
        if sample and sample is not self._applied:
            this.afterwards.append(
                partial(listing.publish, self._deck, worker.environment, *sample)
            )

    def forget(self) -> None:
        self._revision = None

    def close(self) -> None:
        self._worker.close()

    def _committed(self, sample: QueueSample | None, replies: int) -> None:
        self._applied = sample
        self._sent -= {reply.purpose for reply in self._replies[:replies]}
        del self._replies[:replies]
        self._unconfirmed.keep_only(self._records.values())

    def _refresh(self, store: Transaction) -> int:
        """Read the jobs that have changed, and count those among them that are not new."""
        known = 0
        if self._revision is None or store.fact("removed_at", 0) > self._revision:
            self._records, where = {}, FOR_CLUSTER
        else:
            changed = store.ids_changed_since(self._revision)
            known = sum(self._records.pop(job, None) is not None for job in changed)
            where = f"{in_ids(changed)} AND {FOR_CLUSTER}"
        self._records.update((record.id, record) for record in store.records(where))
        self._revision = store.seal()
        return known

    def _send(self, this: Pass, request: SlurmRequest, *, hurry: bool) -> None:
        def send() -> None:
            self._sent.add(request.purpose)
            self._worker.send(request, hurry)

        if request.purpose not in self._sent:
            this.afterwards.append(send)

    def _take_reply(
        self, store: Transaction, reply: SlurmReply, configs: Mapping[str, SlurmConfig]
    ) -> None:
        purpose, error = reply.purpose, reply.error
        again_at = reply.time + min((c.poll for c in configs.values()), default=SlurmConfig.poll)
        remotes = {job: record.remote for job, record in self._records.items() if record.remote}
        if isinstance(purpose, SbatchCall):
            jobs = [j for j, r in remotes.items() if r.token == purpose.token and r.id is None]
            records = [self._records[job] for job in jobs]
            later = bool(error and records and self._setbacks.note(records, error, again_at))
            for job in jobs:
                self._unconfirmed.take_reply(store, job, reply, later=later)
        elif error and not error.final:
            if not error.unreachable:  # or else it is sent again once the controller answers
                self._update_again_at.update(dict.fromkeys(purpose.ids, again_at))
        else:  # a refusal means that the job has moved on, which we will see ourselves
            named, change = set(purpose.ids), dict[str, Any]([purpose.change])
            for job, remote in remotes.items():
                if remote.id in named and (record := store.record(job)) and record.remote:
                    store.save(record._replace(remote=record.remote._replace(**change)))
        self._refresh(store)

    def _follow(self, this: Pass, sample: QueueSample | None, *, everything: bool) -> None:
        store, folder = this.store, news_folder(self._deck)
        news = set(os.listdir(folder))
        for name in news:  # before the folders are read, so that later news is not lost
            os.unlink(f"{folder}/{name}")
        sending = {sent.token for sent in self._sent if isinstance(sent, SbatchCall)}
        in_doubt = any(r.remote and not r.remote.id for r in self._records.values())
        listed = sample.jobs.values() if sample and in_doubt else ()
        ids = {token: job.id for job in listed if (token := token_of(job))}
        for job, known in sorted(self._records.items()):
            if not (known.remote and (everything or known.state in STARTED or str(job) in news)):
                continue
            if sample and tracking.still_waits(self._deck, known, sample):
                continue
            record = tracking.catch_up(store, store.record(job) or known)
            if record.remote and record.remote.id is None and record.remote.token not in sending:
                seen_at = sample.time if sample else 0
                record = self._unconfirmed.look_for(store, record, ids, seen_at)
            if sample:
                tracking.apply_sample(store, record, sample)
        self._refresh(store)

    def _pass_on_changes(self, this: Pass, configs: Mapping[str, SlurmConfig]) -> None:
        """Cancel, hold, release and reorder in Slurm what the user has in the deck."""
        nice, wanted = nice_values(self._records), dict[FieldChange, list[str]]()
        busy = {job for sent in self._sent if isinstance(sent, JobUpdate) for job in sent.ids}
        busy |= {job for job, at in self._update_again_at.items() if this.store.now < at}
        for record in self._records.values():
            if record.state in STARTED:
                this.afterwards.append(partial(pass_on_requests, self._deck, record))
            if (remote := record.remote) is None:
                continue
            config = configs.get(record.spec.options.target or "")
            if not remote.withdrawn and is_outdated(record, config, self._records):
                record = record._replace(remote=remote._replace(withdrawn=True))
                this.store.save(record)
            if remote.packed:
                continue
            if remote.id and remote.id not in busy and (change := change_for(record, nice)):
                wanted.setdefault(change, []).append(remote.id)
        self._refresh(this.store)
        for slurm_id, change in pack_upkeep.look_after(this.store, self._records.values(), nice):
            if slurm_id not in busy:
                wanted.setdefault(change, []).append(slurm_id)
        if not self._worker.cluster.problem:
            for change, ids in wanted.items():
                self._send(this, JobUpdate(change, tuple(ids)).request(), hurry=True)
        self._refresh(this.store)

    def _submit(
        self, this: Pass, states: Mapping[int, State], configs: Mapping[str, SlurmConfig]
    ) -> dict[int, str]:
        setbacks = self._setbacks
        batches, reasons = plan_submissions(self._records, states, configs, setbacks.array_limit)
        problem, in_flight = self._worker.cluster.problem, Counter(sent.lane for sent in self._sent)
        for batch in batches:
            first = batch.jobs[0]
            target = first.spec.options.target or ""
            if refusal := problem or setbacks.holding_back(first, this.store.now):
                why = f"Slurm cannot take it yet: {refusal}"
                reasons.update({record.id: why for record in batch.jobs})
            elif in_flight[target] < IN_FLIGHT:
                in_flight[target] += 1
                config = configs[target]
                request = sbatch_request(this.store, batch, config, self._worker.environment)
                waited = this.store.now - max(first.submitted_at, first.queued_at)
                self._send(this, request, hurry=waited < JUST_ACTED)
            else:
                reasons.update({record.id: "being sent to Slurm" for record in batch.jobs})
        self._refresh(this.store)
        return reasons

    def _explain(
        self,
        this: Pass,
        reasons: dict[int, str],
        states: Mapping[int, State],
        sample: QueueSample | None,
    ) -> None:
        for job, record in self._records.items():
            if record.state != "queued" or (remote := record.remote) is None:
                continue
            pending = [p for p in record.spec.parents if states.get(p, "done") not in ENDED]
            seen = sample.jobs.get(remote.id or "") if sample else None
            if remote.id is None:
                error = self._setbacks.last_error(record)
                reasons[job] = f"being sent to Slurm{f', which said: {error}' if error else ''}"
            elif pending:
                reasons[job] = f"in Slurm: after {job_list(pending)}"
            elif remote.packed and seen and seen.state == "RUNNING":
                reasons[job] = f"waiting for a slot in allocation {remote.id}"
            else:
                reasons[job] = pending_reason(seen, this.store.now) if seen else "in Slurm"
        changed = {job: why for job, why in reasons.items() if self._records[job].reason != why}
        this.store.set_reasons(changed)
        self._refresh(this.store)


def _configs(this: Pass, records: Mapping[int, Record]) -> dict[str, SlurmConfig]:
    configs = {}
    for name in {this.settings.target, *(r.spec.options.target or "" for r in records.values())}:
        with suppress(UserError):
            configs[name] = target_config(this.settings.targets, name)
    return configs
