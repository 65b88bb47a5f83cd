"""Reads and writes a job's folder, the only channel from a running job and to other hosts.

job.json          the record, rewritten by whoever holds the store's write lock
attempt-N/
  claim           the identity of the one supervisor that may run this attempt
  log, events     written by the job
  scratch/        what the job's command needs from us: the snapshot's hook, and checked scripts
  status, result, usage, metrics, provenance, secrets     written by the supervisor
  sources         the state of the code, configs and data that it ran with
  metrics-earlier its metrics, once the job has started afresh
  saves           the checkpoints that were saved while it ran, and whose each was
  stacks, stacks-at-stall     the answer to the last request, and those with which it stalled
  inputs          of a sweep's point: the state of the files that it may have read
  granted         on Slurm: the RAM that its allocation had
  error_file      of a batch script on Slurm: its path, and the job's number in Slurm's lines there
  exited          says that the job's processes are gone, and its log is still being read
  request-NAME    empty; asks the supervisor to cancel, preempt, prune or pause, or for stacks
"""

from __future__ import annotations

import json
import os
import signal
from contextlib import suppress
from typing import Any, NamedTuple

from gpudeck.common import strict_json
from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.run import RunSummary

NUDGE = signal.SIGURG  # "look at your requests"; harmless before there is a handler
NOBODY = "nobody"  # claims an attempt so that it never runs


class JobFolder(NamedTuple):
    """Holds a job's record, and a folder for each of its attempts."""

    deck: DeckFolder
    id: int

    @property
    def path(self) -> str:
        return f"{self.deck.jobs}/{self.id}"

    def attempt(self, number: int) -> AttemptFolder:
        return AttemptFolder(f"{self.path}/attempt-{number}")

    def summary_before(self, number: int, first: int = 1) -> RunSummary | None:
        """Return the summary of the last attempt before this one, from `first` on, that ran."""
        statuses = (self.attempt(n).status() for n in range(number - 1, first - 1, -1))
        return next((status.summary for status in statuses if status and status.command), None)

    def histories(self, attempts: int) -> list[str]:
        """List the files of the job's metrics, the oldest first."""
        return [self.attempt(number).file("metrics") for number in range(1, attempts + 1)]

    def retire_histories(self, before: int) -> None:
        """Keep the metrics of the attempts before this one out of the job's history."""
        for path in self.histories(before - 1):
            with suppress(OSError):
                os.rename(path, f"{path}-earlier")

    def write(self, record_json: str) -> None:
        write_atomic(f"{self.path}/job.json", record_json, mode=0o600)

    def read(self) -> Record | None:
        """Return the record, or None if it is missing, damaged or from a later version."""
        try:
            return Record.from_json(read_json(f"{self.path}/job.json"))
        except (KeyError, TypeError, ValueError, AttributeError):
            return None


class AttemptFolder(NamedTuple):
    """Holds the files of one attempt: its claim, log, status, result and requests."""

    path: str

    @classmethod
    def latest(cls, deck: DeckFolder, record: Record) -> AttemptFolder:
        return JobFolder(deck, record.id).attempt(len(record.attempts))

    def file(self, name: str) -> str:
        return f"{self.path}/{name}"

    @property
    def log(self) -> str:
        return self.file("log")

    @property
    def scratch(self) -> str:
        return self.file("scratch")

    def create(self) -> None:
        with suppress(FileExistsError):
            os.mkdir(self.path, 0o700)

    def claim(self, identity: str) -> bool:
        """Claim the right to run the attempt, which only the first caller gets.

        It uses `link`, which unlike O_EXCL is atomic on NFS too.
        """
        self.create()
        mine = self.file(f"claim.{os.urandom(6).hex()}")
        try:
            with open(mine, "w") as file:
                file.write(identity)
            with suppress(FileExistsError):
                os.link(mine, self.file("claim"))
            return os.stat(mine).st_nlink == 2  # NFS can report a link that it made as failed
        finally:
            with suppress(OSError):
                os.unlink(mine)

    def claimant(self) -> str | None:
        """Return the identity of whoever claimed the attempt, or None."""
        try:
            with open(self.file("claim")) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def request(self, name: str, wanted: bool = True) -> bool:
        """Make or withdraw a request, and say whether that changed anything.

        A request is an empty file so that it works on a full disk.
        """
        path = self.file(f"request-{name}")
        if wanted == os.path.exists(path):
            return False
        if wanted:
            self.create()
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        else:
            with suppress(FileNotFoundError):
                os.unlink(path)
        return True

    def requests(self) -> set[str]:
        try:
            names = os.listdir(self.path)
        except OSError:
            return set()
        return {name.removeprefix("request-") for name in names if name.startswith("request-")}

    def write(self, name: str, data: object) -> None:
        write_atomic(self.file(name), strict_json.dumps(data), mode=0o600)

    def say(self, message: str) -> None:
        """Add a line of our own to the log."""
        with suppress(OSError), open(self.log, "a+b") as log:
            mid_line = log.tell() and os.pread(log.fileno(), 1, log.tell() - 1) != b"\n"
            log.write(os.fsencode(("\n" if mid_line else "") + f"gpudeck: {message}\n"))

    def result(self) -> Status | None:
        """Return the final status, or None if none has been written."""
        return self._status("result")

    def status(self) -> Status | None:
        """Return the result, or else the running attempt's latest status."""
        return self._status("result") or self._status("status")

    def _status(self, name: str) -> Status | None:
        data = read_json(self.file(name))
        return Status.from_json(data) if isinstance(data, dict) and "summary" in data else None


def read_json(path: str) -> Any:
    """Parse a JSON file. Return None if it is absent, or if a power cut left it empty."""
    try:
        with open(path, "rb") as file:
            return json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
