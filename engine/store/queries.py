"""Reads the store, and builds the SQL conditions that select jobs."""

from __future__ import annotations

import json
import math
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpudeck.engine.jobs.record import LABELS, Record, stored_priority
from gpudeck.engine.model.job import JobRow
from gpudeck.engine.model.run import Progress, from_fields
from gpudeck.engine.model.state import ENDED, STARTED, WAITING, Outcome, State, outcome_of

ROW_COLUMNS = (
    "id, name, grp, sweep, kind, state, reason, priority, attempt, gpus,"
    " submitted_at, started_at, ended_at, progress, loss"
)
_ROW = ROW_COLUMNS.replace("grp", "CAST(grp AS TEXT)")  # SQLite keeps bytes in any column
_LABELS_START = f'{{"{LABELS}": '
_LABELLED = f"record GLOB '{_LABELS_START}*'"
_read_json_at = json.JSONDecoder().raw_decode
LATEST = 50  # how many ended jobs a short list holds, and how many failures beside them


def in_states(states: Iterable[State]) -> str:
    """Return SQL for the jobs in any of these states."""
    return f"state IN ({', '.join(repr(state) for state in sorted(states))})"


def in_ids(ids: Iterable[int], column: str = "id") -> str:
    """Return SQL for the rows whose column holds one of these ids."""
    return f"{column} IN ({', '.join(str(int(job)) for job in ids)})"


UNFINISHED = in_states(WAITING | STARTED)
_LAST = f"ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT {LATEST}"
_DIVERGED = "+state = 'done' AND reason GLOB 'diverged*'"
FINISHED = in_states(ENDED)
FOR_CLUSTER = "for_slurm = 1"  # on their way there, or not yet withdrawn
ACTIVE = f"({in_states(STARTED | {'queued'})} OR {FOR_CLUSTER})"  # those that need a daemon
# The job that a later `submit` put in the place of an ended one, and which has the same output.
_SUCCESSOR = (
    "(SELECT max(b.id) FROM jobs b WHERE b.key = jobs.key AND b.id != jobs.id"
    " AND jobs.ended_at IS NOT NULL"
    " AND (b.ended_at IS NULL OR (b.attempt > 0 AND b.ended_at > jobs.ended_at)))"
)
NOT_REPLACED = f"(key IS NULL OR {_SUCCESSOR} IS NULL)"


def waiting_for(parents: Iterable[int]) -> str:
    """Return SQL for the unfinished jobs that wait for any of these."""
    return f"id IN (SELECT job FROM needs WHERE {in_ids(parents, 'parent')}) AND +{UNFINISHED}"


class Reader:
    """One consistent view of the store. `where` is SQL of our own; users' text goes in `args`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def select(self, columns: str, where: str = "1", *args: object) -> list[Any]:
        query = f"SELECT {columns} FROM jobs WHERE {where} ORDER BY id"
        return self._db.execute(query, args).fetchall()

    def ids(self, where: str = "1", *args: object) -> list[int]:
        return list(self.each_id(where, *args))

    def each_id(self, where: str = "1", *args: object) -> Iterator[int]:
        """Yield what `ids` lists. All must be taken before the transaction ends."""
        query = f"SELECT id FROM jobs WHERE {where} ORDER BY id"
        return (job for (job,) in self._db.execute(query, args))

    def ids_changed_since(self, revision: int) -> list[int]:
        query = "SELECT id FROM jobs WHERE revision > ?"  # unordered, so that it uses the index
        return sorted(job for (job,) in self._db.execute(query, (revision,)).fetchall())

    def any(self, where: str, *args: object) -> bool:
        return bool(self._db.execute(f"SELECT 1 FROM jobs WHERE {where} LIMIT 1", args).fetchall())

    def states(self, ids: Iterable[int]) -> dict[int, State]:
        return dict(self.select("id, state", in_ids(ids)))

    def outcomes(self, ids: Iterable[int]) -> dict[int, Outcome]:
        """Return each job's state, telling a run that diverged from one that succeeded."""
        rows = self.select("id, state, reason", in_ids(ids))
        return {job: outcome_of(state, reason) for job, state, reason in rows}

    def successors(self, where: str = "1") -> dict[int, int]:
        """Return, for each job that a later `submit` replaced, the job that took its place."""
        found = self.select(f"id, {_SUCCESSOR}", f"key IS NOT NULL AND {where}")
        return {job: successor for job, successor in found if successor}

    def records(self, where: str = "1", *args: object) -> list[Record]:
        rows = self.select("record, reason", where, *args)
        try:
            return [Record.from_json(json.loads(data))._replace(reason=why) for data, why in rows]
        except (KeyError, TypeError, ValueError) as error:
            raise sqlite3.DatabaseError(f"a job's record is unreadable: {error}") from error

    def record(self, job: int) -> Record | None:
        return next(iter(self.records("id = ?", job)), None)

    def rows(self, where: str = "1", *args: object) -> list[JobRow]:
        return list(self.each_row(where, *args))

    def each_row(self, where: str = "1", *args: object) -> Iterator[JobRow]:
        """Yield what `rows` lists. All must be taken before the transaction ends."""
        labelled = f"CASE WHEN {_LABELLED} THEN record END"
        query = f"SELECT {_ROW}, {labelled} FROM jobs WHERE {where} ORDER BY id"
        return (
            to_row(columns)._replace(**_labels(columns[-1])) if columns[-1] else to_row(columns)
            for columns in self._db.execute(query, args)
        )

    def tags(self) -> dict[int, tuple[str, ...]]:
        """Return the tags of each job that has any, or a note."""
        found = self._db.execute(f"SELECT id, record FROM jobs WHERE {_LABELLED}")
        return {job: _labels(record)["tags"] for job, record in found}

    def count(self, where: str, *args: object) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM jobs WHERE {where}", args).fetchone()[0])

    def diverged(self) -> list[int]:
        """List the jobs that are done but diverged. A fact names them, since no index can."""
        noted = self.fact("diverged")
        return self.ids(_DIVERGED if noted is None else f"{in_ids(noted)} AND {_DIVERGED}")

    def failures(self) -> str:
        """Return SQL for the jobs that failed, were lost or diverged, and are not replaced."""
        wrong = (in_states(("failed", "lost")), in_ids(self.diverged()))
        found = " UNION ALL ".join(f"SELECT id FROM jobs WHERE {part}" for part in wrong)
        return f"id IN ({found}) AND {NOT_REPLACED}"

    def counts(self, states: Iterable[State], since: float) -> dict[str, int]:
        """Count the jobs in each state that had not ended by this time, and the diverged ones."""
        failures, lately = self.failures(), "+ended_at > ?"

        def count(state: State) -> int:
            if state not in ENDED:
                return self.count("state = ?", state)
            if state == "done":  # most are, and an index counts them without reading any
                others = self.count(f"{in_states(ENDED - {state})} AND {lately}", since)
                return self.count("ended_at > ?", since) - others
            wrong = failures if state in ("failed", "lost") else "1"
            return self.count(f"state = ? AND {lately} AND {wrong}", state, since)

        diverged = self.count(f"{in_ids(self.diverged())} AND {lately} AND {failures}", since)
        return {**{state: count(state) for state in states}, "diverged": diverged}

    def recent(self, most_waiting: int = -1) -> str:
        """Return SQL for the unfinished jobs, the last to end, and the last failures."""
        parts = (
            in_states(STARTED),
            f"{in_states(WAITING)} LIMIT {most_waiting}",
            _LAST,
            f"{self.failures()} ORDER BY +ended_at DESC, id DESC LIMIT {LATEST}",
        )
        each = (f"SELECT id FROM (SELECT id FROM jobs WHERE {part})" for part in parts)
        return f"id IN ({' UNION ALL '.join(each)})"

    def children(self, parent: int) -> list[JobRow]:
        """List the unfinished jobs that wait for this one."""
        return self.rows(waiting_for([parent]))

    def needs(self) -> list[tuple[int, int]]:
        """List each pair of a job and one that it waits or waited for."""
        return self._db.execute("SELECT job, parent FROM needs").fetchall()

    def parents_first(self, ids: Sequence[int]) -> list[int]:
        """Order jobs so that each comes after those of them that it waits for."""
        from graphlib import CycleError, TopologicalSorter

        among = f"FROM needs WHERE {in_ids(ids, 'job')} AND {in_ids(ids, '+parent')}"
        # Only an edit or a later `submit` makes a job wait for a newer one.
        if not self._db.execute(f"SELECT 1 {among} AND parent > job LIMIT 1").fetchall():
            return sorted(ids)
        order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(ids, ()))
        for job, parent in self._db.execute(f"SELECT job, parent {among}"):
            order.add(job, parent)
        try:
            return list(order.static_order())
        except CycleError:
            return sorted(ids)

    def fact(self, name: str, default: Any = None) -> Any:
        """Return a named value that is stored for the whole deck, such as its limits."""
        found = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchall()
        value = json.loads(found[0][0]) if found else default
        return _whole_limits(value) if found and name == "limits" else value

    @property
    def revision(self) -> int:
        """A number that grows with each change. A job's row holds the one that last changed it."""
        return int(self.fact("revision", 0))


def _labels(record: str) -> dict[str, Any]:
    """Read the tags and the note from the start of a stored record."""
    try:
        tags, note = _read_json_at(record, len(_LABELS_START))[0]
        return {"tags": tuple(map(sys.intern, tags)), "note": note}
    except (TypeError, ValueError) as error:
        raise sqlite3.DatabaseError(f"a job's record is unreadable: {error}") from error


def _whole_limits(limits: dict[str, Any]) -> dict[str, int]:
    """Round stored limits down, since one that is no whole number must not stop the queue."""
    numbers = {group: n for group, n in limits.items() if isinstance(n, int | float)}
    return {group: int(n) for group, n in numbers.items() if 0 <= n < math.inf}


def to_columns(record: Record) -> tuple[Any, ...]:
    """Return a record's values for `ROW_COLUMNS`."""
    options = record.spec.options
    attempt = record.attempt if record.attempts and record.state not in WAITING else None
    return (
        record.id,
        options.name,
        options.group,
        record.spec.sweep,
        record.spec.kind,
        record.state,
        record.reason and record.reason.encode(errors="replace").decode(),
        options.priority,
        len(record.attempts),
        ",".join(map(str, attempt.gpus)) if attempt else "",
        record.submitted_at,
        attempt and attempt.started_at,
        record.ended_at,
        record.progress and json.dumps(record.progress._asdict()),
        None if record.loss is None else repr(record.loss),  # as text: SQLite turns NaN into NULL
    )


def to_row(columns: tuple[Any, ...], host: str | None = None) -> JobRow:
    """Build a job's row from the values of `ROW_COLUMNS`."""
    gpus, progress, loss = columns[9], columns[13], columns[14]
    values: tuple[Any, ...] = (
        columns[0],
        host,
        columns[1],
        # A console holds a row for every job, and most share these.
        *(text and sys.intern(text) for text in columns[2:7]),
        stored_priority(columns[7]),
        columns[8],
        tuple(map(int, gpus.split(","))) if gpus else (),
        *columns[10:13],
        progress and from_fields(Progress, json.loads(progress)),
        loss and float(loss),
    )
    return JobRow(*values)
