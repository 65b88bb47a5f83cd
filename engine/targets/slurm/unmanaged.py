"""Keeps a list of the user's other Slurm jobs for commands and consoles, and reads their logs."""

from __future__ import annotations

import getpass
import json
import os
import re
import shutil
import time
from contextlib import suppress
from typing import NamedTuple

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import State
from gpudeck.engine.readers.summary.run_reader import RunReader
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.targets.slurm.paths import slurm_folder, unmanaged_list
from gpudeck.engine.targets.slurm.queries import OVER, SlurmJob
from gpudeck.engine.targets.slurm.reasons import pending_reason
from gpudeck.engine.targets.slurm.script import COMMENT
from gpudeck.engine.targets.slurm.worker import QueueSample

MOST_LOGS = 32
READ_INTERVAL = 3.0
_STATES: dict[str, State] = {"COMPLETED": "done", "CANCELLED": "cancelled", "NODE_FAIL": "lost"}


class _Entry(NamedTuple):
    record: Record
    slurm_id: str  # as scancel takes it
    log: str


class UnmanagedMirror:
    """Writes all the jobs to one file. Only those whose logs are being read get a folder."""

    def __init__(self, deck: DeckFolder) -> None:
        self._list, self._folder = unmanaged_list(deck), DeckFolder(slurm_folder(deck))
        self._sample: QueueSample | None = None
        self._entries: dict[int, _Entry] = {}
        self._readers: dict[int, RunReader] = {}
        self._read_at = 0.0
        self.close()
        os.makedirs(self._folder.requests, 0o700, exist_ok=True)

    def to_cancel(self) -> list[str]:
        """Return the Slurm ids of those that the user has asked to cancel."""
        ids = []
        for name in os.listdir(self._folder.requests) if self._sample else ():
            os.unlink(f"{self._folder.requests}/{name}")
            ids.append(name.removeprefix("cancel-"))
        return [entry.slurm_id for job, entry in self._entries.items() if str(job) in ids]

    def update(self, sample: QueueSample | None, settings: Settings, watched: bool) -> None:
        """List the jobs in a new sample, and read their logs while a console looks on."""
        if sample is not None and sample is not self._sample:
            self._publish(sample)
            self._sample = sample
        if watched and time.time() - self._read_at > READ_INTERVAL:
            self._read_at = time.time()
            started = [entry for entry in self._entries.values() if entry.record.attempts]
            for entry in started[:MOST_LOGS]:
                self._read_log(entry, settings)

    def close(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._list)
        shutil.rmtree(self._folder.jobs, ignore_errors=True)

    def _publish(self, sample: QueueSample) -> None:
        """List each job until Slurm forgets it, so that its end can be seen."""
        theirs: dict[int, list[SlurmJob]] = {}  # an array's waiting tasks share one number
        for job in sample.jobs.values():
            if job.number and not job.comment.startswith(COMMENT):
                theirs.setdefault(job.number, []).append(job)
        for number in self._readers.keys() - theirs.keys():
            del self._readers[number]
            shutil.rmtree(JobFolder(self._folder, number).path, ignore_errors=True)
        entries = {number: _entry(theirs[number], sample.time) for number in sorted(theirs)}
        if entries != self._entries or self._sample is None:
            listed = {n: {"record": e.record.to_json(), "log": e.log} for n, e in entries.items()}
            write_atomic(self._list, json.dumps(listed), mode=0o600)
            self._entries = entries

    def _read_log(self, entry: _Entry, settings: Settings) -> None:
        job, now = entry.record.id, time.time()
        folder = JobFolder(self._folder, job).attempt(1)
        with suppress(Exception):  # a stranger's log must not take the daemon down
            if job not in self._readers:
                os.makedirs(folder.path, 0o700, exist_ok=True)
                self._readers[job] = RunReader(
                    log=entry.log,
                    events=None,
                    output=None,
                    cwd=entry.record.spec.options.cwd or "/",
                    history=folder.file("metrics"),
                    select=None,
                    patterns=settings.patterns,
                )
            if self._readers[job].poll(now):
                folder.write("status", Status(now, self._readers[job].summary).to_json())


def log_path(job: SlurmJob) -> str:
    """Return a job's output file, by filling in the pattern that squeue gives."""
    array, _, task = job.id.partition("_")
    values = {"j": job.number, "A": array, "a": task or 4294967294, "x": job.name, "%": "%"}
    values.update(u=getpass.getuser(), N=re.split(r"[,\[]", job.nodes)[0], n=0, t=0, s="batch")
    pattern = job.output or ("slurm-%A_%a.out" if task else "slurm-%j.out")

    def fill(found: re.Match[str]) -> str:
        return str(values.get(found[2], found[0])).zfill(int(found[1] or 0))

    return os.path.join(job.cwd, re.sub(r"%(\d?)(.)", fill, pattern))


def _entry(jobs: list[SlurmJob], now: float) -> _Entry:
    """Describe one job, or the waiting tasks of one array."""
    job = jobs[0]
    name, slurm_id = "".join(filter(str.isprintable, job.name)) or "job", job.id
    if len(jobs) > 1:
        name += f" ({len(jobs)} tasks)"
        slurm_id = f"{job.id.partition('_')[0]}_[{','.join(j.id.partition('_')[2] for j in jobs)}]"
    return _Entry(_record(job, name, now), slurm_id, log_path(job))


def _record(job: SlurmJob, name: str, now: float) -> Record:
    submitted = job.submitted_at or now
    options = JobOptions(
        name=name, gpus=job.gpus, cwd=job.cwd, target="slurm", partition=job.partition
    )
    spec = Spec("run", options, (job.command,) if job.command else ())
    record = Record(job.number, spec, submitted, submitted)
    if job.state not in OVER and not job.nodes:
        return record._replace(reason=pending_reason(job, now))
    attempt = AttemptRecord(1, "", "", job.started_at or submitted, remote_id=job.id)
    if job.state not in OVER:
        state: State = "paused" if job.state in ("SUSPENDED", "STOPPED") else "running"
        return record._replace(state=state, attempts=(attempt,))
    state, ended = _STATES.get(job.state, "failed"), job.ended_at or submitted
    reason = None if job.state in _STATES else job.state.lower().replace("_", " ")
    attempt = attempt._replace(
        state=state, ended_at=ended, exit_code=job.exit_code, signal=job.signal
    )
    return record._replace(state=state, reason=reason, attempts=(attempt,), ended_at=ended)
