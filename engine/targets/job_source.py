"""Defines a source of jobs that are not in this deck's store, such as another host."""

from typing import NamedTuple, Protocol

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.record import Record


class JobSource(Protocol):
    """A set of jobs that users name as `name:id`."""

    name: str
    managed: bool  # gpudeck started its jobs
    folder: DeckFolder  # holds the statuses and metrics of those jobs that have any
    where_to_change: str  # a sentence that says where to do more than cancel them

    def records(self, *, ended_too: bool) -> list[Record]:
        """List the unfinished jobs and any that have just ended, or with `ended_too` all."""

    def records_between(self, first: int, last: int) -> list[Record]:
        """List the jobs with these ids or those in between."""

    def log_path(self, record: Record, attempt: int) -> str:
        """Return the file that holds an attempt's output."""

    def cancel(self, record: Record) -> None:
        """Ask for an unfinished job to be stopped."""


class FoundJob(NamedTuple):
    """A job, with the place that it was found in. A job of this deck has no source."""

    deck: DeckFolder
    record: Record
    source: JobSource | None = None

    @property
    def host(self) -> str | None:
        return self.source.name if self.source else None

    def log_path(self, attempt: int) -> str:
        if self.source:
            return self.source.log_path(self.record, attempt)
        return JobFolder(self.deck, self.record.id).attempt(attempt).log
