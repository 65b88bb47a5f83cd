"""Gives commands and consoles the user's plain Slurm jobs."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.commands import which
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.state import ENDED
from gpudeck.engine.store.queries import LATEST
from gpudeck.engine.targets.job_source import Action, JobSource
from gpudeck.engine.targets.slurm.accounting import accounted
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.error_words import lacks_accounting
from gpudeck.engine.targets.slurm.paths import slurm_folder
from gpudeck.engine.targets.slurm.plain import asking, listing
from gpudeck.engine.targets.slurm.plain.listing import array_of
from gpudeck.engine.targets.slurm.plain.output_files import error_file, output_file
from gpudeck.engine.targets.slurm.plain.records import FORGOTTEN, record_of, status_of, with_blocked
from gpudeck.engine.targets.slurm.queries import SlurmJob, compact_ids

_COMMANDS = {"hold": ["scontrol", "uhold"], "release": ["scontrol", "release"]}
_IDS_IN_A_CALL = 500


class _Index:
    """Holds the records of some jobs, in order, by each name that finds them."""

    def __init__(self, jobs: Mapping[str, SlurmJob], now: float) -> None:
        self.jobs = jobs
        order = sorted(jobs, key=lambda name: tuple(map(int, name.split("_"))))
        self.records = with_blocked({name: record_of(jobs[name], now) for name in order}, jobs)
        self.arrays: dict[str, list[Record]] = {}  # a single job is an array of one
        for name, record in self.records.items():
            self.arrays.setdefault(array_of(name), []).append(record)

    @cached_property
    def known(self) -> list[Record]:
        """The jobs whose state we know, which are all that a list shows."""
        return [r for name, r in self.records.items() if self.jobs[name].state != FORGOTTEN]

    @cached_property
    def recent(self) -> list[Record]:
        """The unfinished jobs and arrays, and the last to end within a day."""
        ends = {
            array: max(task.ended_at or float("inf") for task in tasks)
            for array, tasks in self.arrays.items()
        }
        over = sorted((array for array in ends if ends[array] < float("inf")), key=ends.__getitem__)
        old = {*over[:-LATEST], *(a for a in over if ends[a] < time.time() - listing.KEPT_FOR)}
        return [record for record in self.known if array_of(_name(record)) not in old]


@lru_cache(maxsize=1)
def _indexed(deck: DeckFolder, version: object) -> _Index:
    return _Index(listing.read(deck).jobs, time.time())


class PlainJobs(JobSource):
    """The `JobSource` named `slurm`."""

    name = "slurm"
    managed = False
    where_to_change = "Use scontrol."
    actions = ("cancel", "hold", "release")

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self.folder = DeckFolder(slurm_folder(deck))
        self._held: _Index | None = None  # so that the jobs stay put while a command reads them

    def look(
        self,
        max_age: float,
        names: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        environment = environment or os.environ
        if which("squeue", "/", environment):  # another shell of the user's may lack Slurm
            asking.refresh(self._deck, max_age, names, environment)
        elif names:
            raise UserError("There is no squeue on the PATH. Load your site's Slurm module.")
        self._held = None

    def version(self) -> object:
        return listing.version(self._deck)

    def problem(self) -> str | None:
        last = listing.read(self._deck)
        if last.problem is None:
            return None
        when = time.strftime("%a %H:%M", time.localtime(last.time))
        shown = f"as it listed them on {when}" if last.time else "missing"
        return f"Slurm does not answer, so your other jobs are {shown}: {last.problem}."

    def records(self, *, ended_too: bool) -> list[Record]:
        if not which("squeue", "/", os.environ):  # nothing would keep the list up to date
            return []
        return self._index.known if ended_too else self._index.recent

    def records_between(self, first: int, last: int) -> list[Record]:
        arrays = self._index.arrays.items()
        return [task for array, tasks in arrays if first <= int(array) <= last for task in tasks]

    def records_named(self, name: str) -> list[Record]:
        """List an array's tasks, or one job. A task that has started has a number of its own."""
        index = self._index
        if name in index.records:
            return [index.records[name]]
        return index.arrays.get(name) or [r for r in index.records.values() if str(r.id) == name]

    def records_since(self, since: float) -> list[Record]:
        try:
            found = accounted(os.environ, since=since)
        except SlurmError as error:
            if not lacks_accounting(str(error)):
                raise UserError(f"Slurm's accounting does not answer: {error}.") from None
            found = {}
        self._held = _Index(listing.with_accounts(self._index.jobs, found), time.time())
        return [r for r in self._held.known if r.state not in ENDED or (r.ended_at or 0) > since]

    def log_path(self, record: Record, attempt: int) -> str:
        return output_file(self._job(record))

    def error_log(self, record: Record) -> str:
        return error_file(self._job(record))

    def status(self, record: Record) -> Status:
        return status_of(self._job(record))

    def measure(self, record: Record) -> None:
        from gpudeck.engine.targets.slurm.plain.measuring import measure_soon

        if record.state == "running":
            measure_soon(self._deck, self._job(record))

    def cancel(self, record: Record) -> None:
        self.change("cancel", [record])

    def change(self, action: Action, records: Sequence[Record]) -> None:
        ids = compact_ids(map(_name, records))
        try:
            for start in range(0, len(ids), _IDS_IN_A_CALL):
                some = ids[start : start + _IDS_IN_A_CALL]
                verb = _COMMANDS.get(action)
                call([*verb, ",".join(some)] if verb else ["scancel", *some], os.environ)
        except SlurmError as error:
            raise UserError(f"Slurm did not {action} all of them: {error}.") from None
        finally:
            self.look(0)
        if action == "cancel":  # a waiting task leaves no trace in Slurm
            with listing.locked(self._deck, wait=True):
                last = listing.read(self._deck)
                jobs = listing.cancelled(last.jobs, set(map(_name, records)))
                listing.write(self._deck, last._replace(jobs=jobs))

    @property
    def _index(self) -> _Index:
        self._held = self._held or _indexed(self._deck, self.version())
        return self._held

    def _job(self, record: Record) -> SlurmJob:
        return self._index.jobs[_name(record)]


def _name(record: Record) -> str:
    assert record.remote and record.remote.id
    return record.remote.id
