"""Defines a source of jobs that are not in this deck's store, such as another host."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record

Action = Literal["cancel", "hold", "release"]
ANY_AGE = float("inf")  # for `look`: as recent as the source's own pace makes it


class JobSource:
    """A set of jobs that users name as `name:id`. Only `look` and `records_since` may be slow."""

    name: str
    managed: bool  # gpudeck started its jobs. The logs of the others are read by whoever looks.
    folder: DeckFolder  # holds the statuses and metrics of those jobs that have any
    where_to_change: str  # a sentence that says where to do what cannot be done from here
    knows_outcome = True  # it can tell a job that succeeded from one that failed
    actions: tuple[Action, ...] = ()  # those that `change` takes

    def look(
        self,
        max_age: float,
        names: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Ask whoever runs the jobs, unless the last answer is at most `max_age` seconds old.

        The jobs that are named are sought in its history too. `environment` stands in for ours.
        """

    def version(self) -> object:
        """Return a value that changes with each answer to `look`, for a source that needs one."""
        return None

    def problem(self) -> str | None:
        """Return a sentence that says why the records are out of date, if they are."""
        return None

    def records(self, *, ended_too: bool) -> list[Record]:
        """List the unfinished jobs and any that have just ended, or with `ended_too` all."""
        raise NotImplementedError

    def records_between(self, first: int, last: int) -> list[Record]:
        """List the jobs with these ids or those in between."""
        raise NotImplementedError

    def records_named(self, name: str) -> list[Record]:
        """List the job with this id, the tasks of an array, or one task such as `4411_7`."""
        return self.records_between(int(name), int(name)) if name.isdecimal() else []

    def records_since(self, since: float) -> list[Record]:
        """List the jobs that had not ended by this time."""
        return [r for r in self.records(ended_too=True) if r.ended_at is None or r.ended_at > since]

    def log_path(self, record: Record, attempt: int) -> str:
        """Return the file that holds an attempt's output, or "" if it goes to none."""
        raise NotImplementedError

    def error_log(self, record: Record) -> str:
        """Return the file that holds a job's errors, or "" if they go with its output."""
        return ""

    def status(self, record: Record) -> Status | None:
        """Return what is known of a job's latest attempt."""
        return AttemptFolder.latest(self.folder, record).status()

    def measure(self, record: Record) -> None:
        """Note that someone looks at a job's GPUs and memory, and so keep those recent."""

    def cancel(self, record: Record) -> None:
        """Ask for an unfinished job to be stopped."""
        raise NotImplementedError

    def change(self, action: Action, records: Sequence[Record]) -> None:
        """Do one of its `actions` to many jobs at once."""
        raise NotImplementedError


class FoundJob(NamedTuple):
    """A job, with the place that it was found in. A job of this deck has no source."""

    deck: DeckFolder
    record: Record
    source: JobSource | None = None

    @property
    def host(self) -> str | None:
        return self.source.name if self.source else None

    @property
    def managed(self) -> bool:
        return self.source is None or self.source.managed

    @property
    def label(self) -> str:
        """What names it within its source. The waiting tasks of an array share one id."""
        remote = None if self.managed else self.record.remote
        return (remote and remote.id) or str(self.record.id)

    @property
    def name(self) -> str:
        """What a message calls it."""
        return f"{self.host}:{self.label}" if self.host else f"#{self.record.id}"

    def log_path(self, attempt: int) -> str:
        if self.source:
            return self.source.log_path(self.record, attempt)
        return JobFolder(self.deck, self.record.id).attempt(attempt).log

    def log_paths(self, attempt: int) -> tuple[str, ...]:
        """Return the files that an attempt writes to: its output, and any other for its errors."""
        errors = self.source.error_log(self.record) if self.source else ""
        return tuple(dict.fromkeys(filter(None, (self.log_path(attempt), errors))))
