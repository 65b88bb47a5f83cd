"""Stores the runs that were started by hand, so that all commands and consoles see the same.

The list is in the deck's folder under /tmp, as it means nothing on another host.
"""

from __future__ import annotations

import fcntl
import json
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import LOCAL, AttemptRecord, Record, Spec
from gpudeck.engine.jobs.tally import Tally
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import from_fields
from gpudeck.engine.model.state import State

NAME = "pid"
ENDED_KEPT = 200


class HandRun(NamedTuple):
    """A tree of processes that the user started, and what was last seen of it."""

    pid: int  # its root's
    identity: str
    name: str
    command: Sequence[str]  # with its secrets masked
    cwd: str
    started_at: float
    seen_at: float  # when it was last known to be alive, or else first known to have ended
    state: State = "running"
    gpus: Sequence[int] = ()  # the last that it held
    holders: Mapping[str, int] = {}  # the start of each process that holds one now, by pid
    utilization: int | None = None
    log: str = ""
    error_log: str = ""
    memory: int | None = None
    peak_memory: int | None = None
    peak_gpu_memory: int | None = None
    cpu_seconds: float = 0.0
    measured_at: float = 0.0
    measuring_took: float = 0.0
    cancelled: bool = False
    ended_at: float | None = None

    def record(self) -> Record:
        gpus = tuple(self.gpus)
        options = JobOptions(name=self.name, gpus=len(gpus), cwd=self.cwd, target=LOCAL)
        reason = "its exit code is unknown" if self.state == "done" else None
        attempt = AttemptRecord(
            1, self.identity, "", self.started_at, gpus, state=self.state, ended_at=self.ended_at
        )
        return Record(
            self.pid,
            Spec("run", options, tuple(self.command)),
            self.started_at,
            self.started_at,
            state=self.state,
            reason=reason,
            attempts=(attempt,),
            ended_at=self.ended_at,
        )

    def status(self) -> Status:
        measured = max(0.0, self.measured_at - self.started_at)
        return Status(
            self.seen_at,
            process=self.identity,
            memory=self.memory,
            peak_memory=self.peak_memory,
            peak_gpu_memory=self.peak_gpu_memory,
            utilization=self.utilization,
            tally=Tally(measured, self.cpu_seconds),
        )


class Stored(NamedTuple):
    """The runs by pid, and when new ones were last sought."""

    runs: dict[int, HandRun]
    sought_at: float = 0.0


_parsed: dict[str, tuple[bytes, Stored]] = {}  # by path: the latest text, and what it says


def _parse(text: bytes) -> Stored:
    """Read the list. A damaged one counts as empty, since what is running is found again."""
    try:
        data = json.loads(text)
        runs = {fields["pid"]: from_fields(HandRun, fields) for fields in data["runs"]}
        return Stored(runs, data["sought_at"])
    except (ValueError, KeyError, TypeError):
        return Stored({})


class HandList:
    """Reads the list at any time, and changes it under a lock."""

    def __init__(self, deck: DeckFolder) -> None:
        self.folder = DeckFolder(deck.runtime(NAME))
        self._path = deck.runtime(f"{NAME}.json")

    def read(self) -> Stored:
        """Return the list, which is parsed only if another process has changed it."""
        try:
            with open(self._path, "rb") as file:
                text = file.read()
        except FileNotFoundError:
            return Stored({})
        if (known := _parsed.get(self._path)) is None or known[0] != text:
            known = _parsed[self._path] = text, _parse(text)
        return known[1]._replace(runs=dict(known[1].runs))

    def files_of(self, run: HandRun) -> AttemptFolder:
        """Return the folder of a run's memory timeline and secrets."""
        return JobFolder(self.folder, run.pid).attempt(1)

    def clear_files(self, pid: int) -> None:
        shutil.rmtree(JobFolder(self.folder, pid).path, ignore_errors=True)

    @contextmanager
    def changing(self, *, sought: bool = False) -> Iterator[dict[int, HandRun]]:
        """Give the runs to be changed in place, and then store them without the oldest to end."""
        with open(f"{self._path}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            runs, sought_at = self.read()
            yield runs
            ended = sorted((run.seen_at, pid) for pid, run in runs.items() if run.ended_at)
            for _, pid in ended[:-ENDED_KEPT]:
                del runs[pid]
                self.clear_files(pid)
            stored = Stored(dict(sorted(runs.items())), time.time() if sought else sought_at)
            listed = [run._asdict() for run in stored.runs.values()]
            text = json.dumps({"runs": listed, "sought_at": stored.sought_at}).encode()
            write_atomic(self._path, text, mode=0o600)
            _parsed[self._path] = text, stored
