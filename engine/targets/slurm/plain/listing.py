"""Keeps Slurm's last answer about the user's plain jobs, in a file that all of the deck shares.

Whoever finds it too old asks again, under a lock. The daemon writes its own answers there too.
So the number of calls depends on neither the jobs nor the consoles.
"""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.model.run import from_fields
from gpudeck.engine.targets.slurm.limits import limit_key
from gpudeck.engine.targets.slurm.paths import plain_list, slurm_folder
from gpudeck.engine.targets.slurm.plain.records import FORGOTTEN, is_over
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.script import token_of

KEPT_FOR = 86400.0  # seconds after its end, for a job that Slurm's queue has forgotten
_FROM_ACCOUNTS = ("accounted", "elapsed", "cpu_seconds", "peak_memory")


class Listing(NamedTuple):
    """Holds the plain jobs by their ids, and how recent that knowledge is."""

    cluster: str = ""  # tells one Slurm from another
    time: float = 0.0  # when the last answer was asked for
    jobs: Mapping[str, SlurmJob] = {}
    failed_at: float = 0.0
    problem: str | None = None
    limits_at: float = 0.0  # when the values of limits were asked for
    sought: Mapping[str, float] = {}  # when accounting was asked for each job or array
    no_accounting: bool = False


def cluster_of(environment: Mapping[str, str]) -> str:
    return f"{environment.get('SLURM_CONF', '')} {environment.get('SLURM_CONF_SERVER', '')}"


def version(deck: DeckFolder) -> tuple[int, ...] | None:
    """Return a value that changes whenever the file does."""
    with suppress(OSError):
        about = os.stat(plain_list(deck))
        return about.st_ino, about.st_mtime_ns, about.st_size
    return None


def read(deck: DeckFolder) -> Listing:
    return _parsed(plain_list(deck), version(deck))


def write(deck: DeckFolder, listing: Listing) -> None:
    """Store a listing. Each job is written as its difference from the one before."""
    changes, last = [], SlurmJob("", "")
    for job in listing.jobs.values():
        changes.append({k: v for k, v, was in zip(job._fields, job, last, strict=True) if v != was})
        last = job
    os.makedirs(slurm_folder(deck), 0o700, exist_ok=True)
    write_atomic(plain_list(deck), json.dumps({**listing._asdict(), "jobs": changes}), mode=0o600)


@contextmanager
def locked(deck: DeckFolder, *, wait: bool) -> Iterator[bool]:
    """Take the right to ask Slurm and to write, and yield whether it could be had."""
    with open(deck.runtime("plain.lock"), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True


def with_answer(listing: Listing, asked_at: float, answer: Mapping[str, SlurmJob]) -> Listing:
    """Return the listing with squeue's new answer, and for a while the jobs that it has dropped."""
    jobs = {}
    for name, job in answer.items():
        if job.number and not token_of(job):
            known = listing.jobs.get(name)
            if known and known.limit and not job.limit and limit_key(known) == limit_key(job):
                job = job._replace(limit=known.limit)
            same = known and known.accounted and known[:2] == job[:2]
            jobs[name] = known if known and same and known.ended_at == job.ended_at else job
    unfinished = {array_of(name) for name, job in jobs.items() if not is_over(job)}
    for name, job in listing.jobs.items():
        if name not in jobs:
            if not is_over(job):
                job = job._replace(state=FORGOTTEN, ended_at=asked_at, exit_code=None, signal=None)
            wanted_at = max(job.ended_at or 0, listing.sought.get(array_of(name), 0))
            if wanted_at > asked_at - KEPT_FOR or array_of(name) in unfinished:
                jobs[name] = job
    jobs = _without_remainders(jobs)
    arrays = set(map(array_of, jobs))
    sought = {name: when for name, when in listing.sought.items() if name in arrays}
    return listing._replace(time=asked_at, jobs=jobs, problem=None, failed_at=0.0, sought=sought)


def with_accounts(
    listed: Mapping[str, SlurmJob], found: Mapping[str, SlurmJob]
) -> dict[str, SlurmJob]:
    """Add what the accounts have of plain jobs that have ended."""
    jobs, arrays = dict(listed), set(map(array_of, found))
    for name, job in found.items():
        known = jobs.get(name)
        if job.ours or not is_over(job) or (known and not is_over(known)):
            continue
        if known and known.state != FORGOTTEN:
            used = {field: getattr(job, field) for field in _FROM_ACCOUNTS}
            job = known._replace(command=job.command or known.command, **used)
        elif known:  # the queue knew its files better, and not every site accounts for GPUs
            output = "" if known.output == f"{known.cwd}/slurm-{known.number}.out" else known.output
            error = "" if known.error == known.output else known.error
            job = job._replace(output=output, error=error, gpus=job.gpus or known.gpus)
        jobs[name] = job
    # Slurm keeps no record at all of a task that was cancelled on its own while it waited.
    return _without_remainders(
        cancelled(jobs, {n for n in jobs.keys() - found.keys() if array_of(n) in arrays})
    )


def cancelled(jobs: Mapping[str, SlurmJob], names: Container[str]) -> dict[str, SlurmJob]:
    """Return the jobs, with those of these that vanished before they started as cancelled."""
    return {
        name: job._replace(state="CANCELLED", accounted=True)
        if job.state == FORGOTTEN and not job.nodes and name in names
        else job
        for name, job in jobs.items()
    }


def _without_remainders(jobs: dict[str, SlurmJob]) -> dict[str, SlurmJob]:
    """Drop the job with no index that Slurm may leave in place of an array's cancelled tasks."""
    if not (left := jobs.keys() & {array_of(name) for name in jobs if "_" in name}):
        return jobs
    tasks = {name: job for name, job in jobs.items() if name not in left}
    return cancelled(tasks, {name for name in tasks if array_of(name) in left})


def publish(
    deck: DeckFolder, environment: Mapping[str, str], asked_at: float, jobs: Mapping[str, SlurmJob]
) -> None:
    """Store an answer that the daemon has, unless someone is asking for a newer one."""
    with locked(deck, wait=False) as ours:
        listing, cluster = read(deck), cluster_of(environment)
        listing = listing if listing.cluster == cluster else Listing(cluster)
        if ours and asked_at >= listing.time:
            write(deck, with_answer(listing, asked_at, jobs))


def array_of(name: str) -> str:
    """Return the id of a task's array, or a single job's own."""
    return name.partition("_")[0]


@lru_cache(maxsize=1)
def _parsed(path: str, version: object) -> Listing:
    data = read_json(path)
    if not isinstance(data, dict) or "jobs" not in data:
        return Listing()
    jobs: dict[str, SlurmJob] = {}
    values: dict[str, Any] = SlurmJob("", "")._asdict()
    for change in data["jobs"]:
        values.update(item for item in change.items() if item[0] in values)
        jobs[values["id"]] = SlurmJob(*values.values())
    listing: Listing = from_fields(Listing, {**data, "jobs": jobs})
    return listing
