"""Lists the sources of jobs that are not in this deck's store."""

from collections.abc import Iterable

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.other_hosts import OtherHost
from gpudeck.engine.targets.job_source import FoundJob, JobSource
from gpudeck.engine.targets.table import TARGETS


def job_sources(deck: DeckFolder) -> dict[str, JobSource]:
    """Return each source by its name. A source may keep what it reads, so ask anew to refresh."""
    unmanaged = filter(None, (target.unmanaged_jobs(deck) for target in TARGETS.values()))
    sources: list[JobSource] = [*map(OtherHost, deck.neighbours()), *unmanaged]
    return {source.name: source for source in sources}


def found_in(source: JobSource, records: Iterable[Record]) -> list[FoundJob]:
    """Pair each of these records with the source that it came from."""
    return [FoundJob(source.folder, record, source) for record in records]


def jobs_elsewhere(deck: DeckFolder, *, ended_too: bool = False) -> list[FoundJob]:
    """List the jobs of every source."""
    return [
        job
        for source in job_sources(deck).values()
        for job in found_in(source, source.records(ended_too=ended_too))
    ]


def read_again(deck: DeckFolder, jobs: list[FoundJob]) -> list[FoundJob]:
    """Return these jobs of other sources as they are now, without any that are gone."""
    sources, found = job_sources(deck) if jobs else {}, []
    for job in jobs:
        if source := sources.get(job.host or ""):
            found += found_in(source, source.records_between(job.record.id, job.record.id))
    return found
