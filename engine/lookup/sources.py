"""Lists the sources of jobs that are not in this deck's store."""

import time
from collections.abc import Iterable

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.other_hosts import OtherHost
from gpudeck.engine.targets.job_source import ANY_AGE, FoundJob, JobSource
from gpudeck.engine.targets.table import TARGETS

FRESH = 2.0  # seconds; commands that follow one another share an answer


class Patience:
    """Says how old a source's answer may be. The longer we have run, the less often we ask."""

    def __init__(self) -> None:
        self.is_console = False  # it looks by itself, at the source's own pace
        self._since = time.monotonic()

    @property
    def max_age(self) -> float:
        return ANY_AGE if self.is_console else max(FRESH, (time.monotonic() - self._since) / 4)


def job_sources(deck: DeckFolder) -> dict[str, JobSource]:
    """Return each source by its name. A source may keep what it reads, so ask anew to refresh."""
    unmanaged = filter(None, (target.unmanaged_jobs(deck) for target in TARGETS.values()))
    sources: list[JobSource] = [*map(OtherHost, deck.neighbours()), *unmanaged]
    return {source.name: source for source in sources}


def found_in(source: JobSource, records: Iterable[Record]) -> list[FoundJob]:
    """Pair each of these records with the source that it came from."""
    return [FoundJob(source.folder, record, source) for record in records]


def looked_at(deck: DeckFolder, max_age: float) -> list[JobSource]:
    """Return every source, with an answer that is at most this old."""
    sources = list(job_sources(deck).values())
    for source in sources:
        source.look(max_age)
    return sources


def read_again(deck: DeckFolder, jobs: list[FoundJob], max_age: float) -> list[FoundJob]:
    """Return these jobs of other sources as they are now, without any that are gone."""
    sources, found = job_sources(deck) if jobs else {}, []
    for name in sources.keys() & {job.host or "" for job in jobs}:
        sources[name].look(max_age)
    for job in jobs:
        if source := sources.get(job.host or ""):
            found += found_in(source, source.records_named(job.label))
    return found
