"""Shows the user's other Slurm jobs, as the jobs of a host named `slurm`.

Each gets a job folder, with a link to its log, so whatever shows another host's jobs shows these.
"""

from __future__ import annotations

import getpass
import os
import re
import shutil
import time
from contextlib import suppress

from gpudeck.common import strict_json
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.options import JobOptions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.model.state import State
from gpudeck.engine.readers.summary.run_reader import RunReader
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.targets.slurm.queries import OVER, SlurmJob
from gpudeck.engine.targets.slurm.reasons import pending_reason
from gpudeck.engine.targets.slurm.script import COMMENT
from gpudeck.engine.targets.slurm.worker import Snapshot

MOST_LOGS = 32
READ_INTERVAL = 3.0
_STATES: dict[str, State] = {"COMPLETED": "done", "CANCELLED": "cancelled", "NODE_FAIL": "lost"}


class OtherJobs:
    def __init__(self, deck: DeckFolder) -> None:
        self._folder = DeckFolder(deck.slurm)
        self._snapshot: Snapshot | None = None
        self._records: dict[int, Record] = {}
        self._readers: dict[int, RunReader] = {}
        self._read_at = 0.0
        self.close()
        self._folder.create()

    def to_cancel(self) -> list[str]:
        """The Slurm ids of those that the user has asked to cancel."""
        ids = []
        for name in os.listdir(self._folder.requests) if self._snapshot else ():
            os.unlink(f"{self._folder.requests}/{name}")
            ids.append(name.removeprefix("cancel-"))
        return [record.spec.extra["id"] for job, record in self._records.items() if str(job) in ids]

    def update(self, snapshot: Snapshot | None, settings: Settings, watched: bool) -> None:
        if snapshot is not None and snapshot is not self._snapshot:
            self._snapshot = snapshot
            self._mirror(snapshot)
        if watched and time.time() - self._read_at > READ_INTERVAL:
            self._read_at = time.time()
            for job in [job for job, record in self._records.items() if record.attempts][
                :MOST_LOGS
            ]:
                self._read(job, settings)

    def close(self) -> None:
        for folder in (self._folder.jobs, self._folder.unfinished):
            shutil.rmtree(folder, ignore_errors=True)

    def _mirror(self, snapshot: Snapshot) -> None:
        theirs: dict[int, list[SlurmJob]] = {}  # an array's waiting tasks share one number
        for job in snapshot.jobs.values():
            if job.number and not job.comment.startswith(COMMENT):
                theirs.setdefault(job.number, []).append(job)
        for number in self._records.keys() - theirs.keys():
            del self._records[number]
            self._readers.pop(number, None)
            with suppress(FileNotFoundError):
                os.unlink(f"{self._folder.unfinished}/{number}")
            shutil.rmtree(JobFolder(self._folder, number).path, ignore_errors=True)
        for number, jobs in theirs.items():
            if (record := _record(jobs, snapshot.time)) == self._records.get(number):
                continue
            self._records[number], folder = record, JobFolder(self._folder, number)
            os.makedirs(folder.attempt(1).path, exist_ok=True)
            if record.attempts and not os.path.lexists(folder.attempt(1).log):
                os.symlink(log_path(jobs[0]), folder.attempt(1).log)
            folder.write(strict_json.dumps(record.to_json()))
            with open(f"{self._folder.unfinished}/{number}", "w"):
                pass  # listed until Slurm forgets it, so that its end can be seen

    def _read(self, job: int, settings: Settings) -> None:
        folder, now = JobFolder(self._folder, job).attempt(1), time.time()
        with suppress(Exception):  # a stranger's log must not take the daemon down
            if job not in self._readers:
                self._readers[job] = RunReader(
                    log=folder.log,
                    events=None,
                    output=None,
                    cwd=self._records[job].spec.options.cwd or "/",
                    history=folder.file("metrics"),
                    select=None,
                    patterns=settings.patterns,
                )
            if self._readers[job].poll(now):
                folder.write("status", Status(now, self._readers[job].summary).to_json())


def log_path(job: SlurmJob) -> str:
    """squeue gives the pattern, and not the file's name."""
    array, _, task = job.id.partition("_")
    values = {"j": job.number, "A": array, "a": task or 4294967294, "x": job.name, "%": "%"}
    values.update(u=getpass.getuser(), N=re.split(r"[,\[]", job.nodes)[0], n=0, t=0, s="batch")
    pattern = job.output or ("slurm-%A_%a.out" if task else "slurm-%j.out")

    def fill(found: re.Match[str]) -> str:
        return str(values.get(found[2], found[0])).zfill(int(found[1] or 0))

    return os.path.join(job.cwd, re.sub(r"%(\d?)(.)", fill, pattern))


def _record(jobs: list[SlurmJob], now: float) -> Record:
    job, submitted = jobs[0], jobs[0].submitted_at or now
    name = "".join(filter(str.isprintable, job.name)) or "job"
    slurm_id = job.id
    if len(jobs) > 1:
        name += f" ({len(jobs)} tasks)"
        slurm_id = f"{job.id.partition('_')[0]}_[{','.join(j.id.partition('_')[2] for j in jobs)}]"
    options = JobOptions(
        name=name, gpus=job.gpus, cwd=job.cwd, target="slurm", partition=job.partition
    )
    spec = Spec("run", options, (job.command,) if job.command else (), extra={"id": slurm_id})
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
