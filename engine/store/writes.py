"""Changes the store, inside one transaction."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from heapq import heappop, heappush
from typing import NamedTuple

from gpudeck.common import strict_json
from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.record import OUTSIDE, Record, Spec
from gpudeck.engine.model.state import ENDED, State, outcome_of
from gpudeck.engine.probes.processes import boot_id, supervised_jobs
from gpudeck.engine.store.queries import (
    ROW_COLUMNS,
    Reader,
    in_ids,
    to_columns,
    waiting_for,
)
from gpudeck.engine.store.sharing import change_log
from gpudeck.engine.store.sharing.turn import Turn, TurnLost

_PUT = (
    f"INSERT OR REPLACE INTO jobs ({ROW_COLUMNS}, key, submitter, for_slurm, revision, record)"
    f" VALUES ({', '.join('?' * 20)})"
)


_UNDECIDED = ("queued", "blocked")  # a job in one of these follows the jobs that it waits for


class _Verdict(NamedTuple):
    """How one job was settled, which holds for every job with the same needs."""

    parents: frozenset[int]
    settled: Record


class Transaction(Reader):
    """Changes jobs under the write lock, so a record read here is current when it is saved.

    It keeps dependants settled, and each changed record mirrored in its job folder.
    """

    def __init__(
        self, connection: sqlite3.Connection, deck: DeckFolder, turn: Turn | None = None
    ) -> None:
        super().__init__(connection)
        self.deck = deck
        self._turn = turn  # held if the deck is shared with other hosts
        self._cluster: str | None = None  # whose other hosts it is to be shared with
        self._removed: list[int] = []
        self.now = time.time()
        self._revision: int | None = None
        self._changed: dict[int, tuple[str, bool]] = {}  # the JSON, and whether it is unfinished
        self._added: list[int] = []
        self._mirrored: list[int] = []
        self._verdict: _Verdict | None = None
        self._diverged: set[int] = set()

    def add(self, specs: Sequence[Spec]) -> list[Record]:
        """Queue new jobs. Each may wait for earlier ones of the batch, as `~index`."""
        ids = self.new_ids(len(specs))
        records, firsts = [], dict[str, int]()
        for job, spec in zip(ids, specs, strict=True):
            if spec.script and (task := spec.script.task):
                task = task._replace(first_job=firsts.setdefault(task.array, job))
                spec = spec._replace(script=spec.script._replace(task=task))
            needs = tuple(
                need._replace(jobs=tuple(ids[~k] if k < 0 else k for k in need.jobs))
                for need in spec.needs
            )
            record = Record(job, spec._replace(needs=needs), self.now, self.now, boot_id())
            record = transitions.hold(record) if spec.options.hold else self._settled(record)
            self.put(record)
            records.append(record)
        return records

    def new_ids(self, count: int) -> list[int]:
        """Return ids that no job has had, and make a folder for each."""
        ids: list[int] = []
        # The jobs of a deleted deck may still run, and write to the folders of their ids.
        job = self.fact("last_id") or max(supervised_jobs(self.deck.path), default=0)
        while len(ids) < count:
            job += 1
            folder = JobFolder(self.deck, job).path
            try:
                os.mkdir(folder, 0o700)
            except FileExistsError:  # a killed submit's leftover, or a job the store has lost
                if any(name.startswith("attempt") for name in os.listdir(folder)):
                    continue
            ids.append(job)
            self._added.append(job)
        self.set_fact("last_id", job)
        return ids

    def save(self, record: Record) -> Record:
        """Store a changed job, and pass the change on to the jobs that wait for it."""
        return self.save_all([record])[0]

    def save_all(self, records: Iterable[Record]) -> list[Record]:
        """Store changed jobs, and only then settle the jobs that wait for them, once each."""
        saved, moved = [], []
        for record in records:
            saved.append(record := self._settled(record))
            before = self.states([record.id]).get(record.id)
            self.put(record)
            if record.state != before and record.state in ENDED:
                self._db.execute("INSERT OR IGNORE INTO ended VALUES (?)", (record.id,))
            if _outcome(record.state) != _outcome(before):
                moved.append(record.id)
        if moved:
            self._settle_dependants(moved)
        return saved

    def put(self, record: Record, *, mirror: bool = True) -> None:
        """Store a record as it is."""
        data, spec = strict_json.dumps(record.to_json()), record.spec
        unfinished = record.state not in ENDED
        for_cluster = record.remote is not None or (unfinished and not spec.is_local)
        indexed = spec.key, spec.submitter, for_cluster or None, self._next_revision()
        values = (*to_columns(record), *indexed, data)
        self._db.execute(_PUT, values)
        self._put_needs(record)
        if self._verdict and record.id in self._verdict.parents:
            self._verdict = None
        if outcome_of(record.state, record.reason) == "diverged":
            self._diverged.add(record.id)
        if mirror:
            self._changed[record.id] = data, unfinished

    def set_reasons(self, reasons: Mapping[int, str]) -> None:
        """Store why these jobs wait, without rewriting their records."""
        if reasons:
            revision = self._next_revision()
            rows = [(reason, revision, job) for job, reason in reasons.items()]
            self._db.executemany("UPDATE jobs SET reason = ?, revision = ? WHERE id = ?", rows)

    def remove(self, ids: Iterable[int]) -> None:
        """Forget jobs. The caller deletes their folders once this is committed."""
        self._removed += (ids := list(ids))
        self._delete(ids)

    def share(self, cluster: str) -> None:
        """Open the deck to the other login nodes of this cluster."""
        if not self.deck.visitor and change_log.cluster_of(self.deck) != cluster:
            self._cluster = cluster

    def follow_log(self) -> None:
        """Take in the jobs that other hosts have changed, from their folders."""
        known = change_log.Position(*self.fact(change_log.POSITION, ()))
        news = change_log.read(self.deck, known)
        if news.end == known:
            return
        if self.deck.visitor and news.end.log != known.log:
            self._delete(self.ids())
        gone = list(news.removed)
        for job in sorted(news.changed):
            folder = JobFolder(self.deck, job)
            with suppress(FileNotFoundError):
                os.listdir(folder.path)  # which makes an NFS client forget the older job.json
            if record := folder.read():
                self.put(record, mirror=False)
            elif self.deck.visitor:
                gone.append(job)
        if gone:
            self._delete(gone)
        self.set_fact("last_id", max([self.fact("last_id", 0), *news.changed, *news.removed]))
        self.set_fact(change_log.POSITION, news.end)

    def _delete(self, ids: list[int]) -> None:
        self._verdict = None
        self._db.execute(f"DELETE FROM jobs WHERE {in_ids(ids)}")
        self._db.execute(f"DELETE FROM needs WHERE {in_ids(ids, 'job')}")
        self.set_fact("removed_at", self._next_revision())

    def take_ended(self, most: int) -> list[Record]:
        """Return jobs whose end has not been announced, and count them as announced."""
        found = self._db.execute("SELECT job FROM ended LIMIT ?", (most,)).fetchall()
        if not found:
            return []
        ids = [job for (job,) in found]
        self._db.execute(f"DELETE FROM ended WHERE {in_ids(ids, 'job')}")
        return [record for record in self.records(in_ids(ids)) if record.state in ENDED]

    def forget_ended(self) -> None:
        """Count every ended job as announced."""
        if self._db.execute("SELECT 1 FROM ended LIMIT 1").fetchall():
            self._db.execute("DELETE FROM ended")

    def seal(self) -> int:
        """Return the revision so far. Later changes, in this transaction too, get a higher one."""
        self._revision = None
        return self.revision

    def set_fact(self, name: str, value: object) -> None:
        data = json.dumps(value)
        if json.dumps(self.fact(name)) != data:
            self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, data))

    def set_limit(self, group: str, gpus: int | None) -> None:
        """Set a group's limit on GPUs, or lift it with None. The group "" is the whole deck."""
        changed = {**self.fact("limits", {}), group: gpus}
        limits = {name: count for name, count in changed.items() if count is not None}
        self.set_fact("limits", limits)
        write_atomic(self.deck.limits, json.dumps(limits), mode=0o600)

    def set_aside(self, standings: object) -> None:
        """Store which GPUs are set aside."""
        self.set_fact("set_aside", standings)
        write_atomic(self.deck.set_aside, json.dumps(standings), mode=0o600)

    def commit(self) -> None:
        """Write the changed records to their job folders, and commit."""
        if self._diverged or (self._changed and self.fact("diverged") is None):
            self.set_fact("diverged", sorted({*self.diverged(), *self._diverged}))
        for job, (data, unfinished) in self._changed.items():
            self._confirm_turn()
            self._mirrored.append(job)
            self._mirror(job, data, unfinished)
        if self._cluster is not None:
            self._confirm_turn()
            ids = {*self.ids(), self.fact("last_id", 0)}  # so that no visitor uses an id again
            self.set_fact(change_log.POSITION, change_log.begin(self.deck, self._cluster, ids))
        elif self._turn and (self._changed or self._removed):
            self._confirm_turn()
            size = change_log.append(self.deck, self._changed, self._removed)
            self.set_fact(change_log.POSITION, (self.fact(change_log.POSITION)[0], size))
        self._db.execute("COMMIT")

    def roll_back(self) -> None:
        """Undo the transaction, in the job folders too."""
        if self._db.in_transaction:
            self._db.execute("ROLLBACK")
        try:
            self._confirm_turn()
        except (TurnLost, OSError):  # the folders may be another host's by now
            return
        for job in self._added:
            folder = JobFolder(self.deck, job).path
            for path in (f"{folder}/job.json", f"{self.deck.unfinished}/{job}"):
                with suppress(OSError):
                    os.unlink(path)
            with suppress(OSError):
                os.rmdir(folder)
        if self._mirrored:
            with suppress(OSError, sqlite3.Error):
                for job, data, state in self.select("id, record, state", in_ids(self._mirrored)):
                    self._mirror(job, data, state not in ENDED)
                if self._turn:  # another host may have read what was not to be
                    change_log.append(self.deck, self._mirrored, ())

    def _confirm_turn(self) -> None:
        if self._turn:
            self._turn.confirm()

    def _mirror(self, job: int, data: str, unfinished: bool) -> None:
        folder = JobFolder(self.deck, job)
        try:
            folder.write(data)
        except FileNotFoundError:  # someone deleted the folder; the job lives on in the store
            self.deck.create()
            os.makedirs(folder.path, 0o700, exist_ok=True)
            folder.write(data)
        marker = f"{self.deck.unfinished}/{job}"
        with suppress(FileNotFoundError):
            if unfinished:
                os.close(os.open(marker, os.O_WRONLY | os.O_CREAT, 0o600))
            else:
                os.unlink(marker)

    def _put_needs(self, record: Record) -> None:
        found = self._db.execute("SELECT parent FROM needs WHERE job = ? ORDER BY 1", (record.id,))
        parents = (OUTSIDE,) * bool(record.spec.outside_parents) + record.spec.parents
        if tuple(parent for (parent,) in found.fetchall()) != parents:
            self._db.execute("DELETE FROM needs WHERE job = ?", (record.id,))
            pairs = [(parent, record.id) for parent in parents]
            self._db.executemany("INSERT INTO needs VALUES (?, ?)", pairs)

    def _settle_dependants(self, moved: Sequence[int]) -> None:
        """Settle by rising id, which nearly always puts a job after all that it waits for."""
        pending = self.ids(waiting_for(moved))
        listed = set(pending)
        while pending:
            listed.remove(job := heappop(pending))
            record = self.record(job)
            if record is None or (settled := self._settled(record)) == record:
                continue
            if settled.state == "queued" and settled._replace(reason=record.reason) == record:
                self.set_reasons({job: settled.reason or ""})  # it only waits for fewer or more
                continue
            self.put(settled)
            if settled.state != record.state:
                for child in set(self.ids(waiting_for([job]))) - listed:
                    heappush(pending, child)
                    listed.add(child)

    def _settled(self, record: Record) -> Record:
        """Settle a job. The points of a sweep come in a row, and share one look at their needs."""
        if not (record.spec.needs and record.state in _UNDECIDED):
            return transitions.settle(record, {}, self.now)
        if record.spec.outside_parents or record.spec.undrawn:
            return transitions.settle(record, self.outcomes(record.spec.parents), self.now)
        if self._verdict is None or self._verdict.settled.spec.needs != record.spec.needs:
            parents = record.spec.parents
            like = transitions.settle(
                record._replace(ready=False), self.outcomes(parents), self.now
            )
            self._verdict = _Verdict(frozenset(parents), like)
        like = self._verdict.settled
        if like.ready:  # nothing holds it back
            return transitions.settle(record, {}, self.now)
        return record._replace(state=like.state, reason=like.reason, ready=False)

    def _next_revision(self) -> int:
        if self._revision is None:
            self._revision = self.revision + 1
            self.set_fact("revision", self._revision)
        return self._revision


def _outcome(state: State | None) -> State | None:
    """Say what a job's state means to those that wait for it: None while it may yet run."""
    return state if state in ENDED or state == "blocked" else None
