"""The jobs of other hosts that share the home, read from their folders."""

import os
import time
from collections.abc import Callable

from gpudeck.engine.home import DeckFolder, allocation_id
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup import visits
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes.processes import boot_id
from gpudeck.engine.store.queries import FINISHED
from gpudeck.engine.store.sharing.change_log import is_shared
from gpudeck.engine.targets.job_source import JobSource
from gpudeck.engine.targets.table import target_named

_SHOWN_FOR = 86400.0  # seconds after its end, for a job that its host still counts as unfinished


class OtherHost(JobSource):
    """The `JobSource` of one other host. Only that host opens its database."""

    managed = True
    where_to_change = "Log in there."

    def __init__(self, folder: DeckFolder) -> None:
        self.folder, self.name = folder, folder.host

    def records(self, *, ended_too: bool) -> list[Record]:
        if ended_too:
            return self._read(_ids_in(self.folder.jobs))
        now, records = time.time(), self._read(_ids_in(self.folder.unfinished))
        shown = {r.id: r for r in records if (r.ended_at or now) > now - _SHOWN_FOR}
        return [record for _, record in sorted({**self._last_to_end(), **shown}.items())]

    def records_between(self, first: int, last: int) -> list[Record]:
        ids = [first] if first == last else _ids_in(self.folder.jobs)
        return self._read([job for job in ids if first <= job <= last])

    def log_path(self, record: Record, attempt: int) -> str:
        return JobFolder(self.folder, record.id).attempt(attempt).log

    def cancel(self, record: Record) -> None:
        """Ask its daemon and its supervisor through files, and its target directly."""
        request = f"{self.folder.requests}/cancel-{record.id}"
        os.close(os.open(request, os.O_WRONLY | os.O_CREAT, 0o600))
        if record.state in STARTED:
            AttemptFolder.latest(self.folder, record).request("cancel")
        # On another cluster that shares the home, its id there would mean some other job.
        if record.remote and (not is_shared(self.folder) or visits.is_on_our_cluster(self.folder)):
            target_named(record.spec.options.target).cancel_without_daemon(record)

    def _last_to_end(self) -> dict[int, Record]:
        """Return the ended cluster jobs that a short list on their own host would hold."""
        if not is_shared(self.folder):
            return {}
        ended = visits.cluster_jobs(
            self.folder, lambda store: store.records(f"{store.recent(0)} AND {FINISHED}")
        )
        return {record.id: record for record in ended}

    def _read(self, ids: list[int]) -> list[Record]:
        from gpudeck.engine.lookup.remote_state import with_inferred_state

        if ids and self.folder.visitor:  # so that whoever waits for these does not wait in vain
            visits.stand_in_if_needed(self.folder)
        stored = filter(None, (JobFolder(self.folder, job).read() for job in ids))
        return [with_inferred_state(self.folder, record) for record in stored]


def _ids_in(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []


def warn_of_renamed_host(deck: DeckFolder, warn: Callable[[str], None]) -> None:
    """Warn the user of a new deck if another holds unfinished jobs of this very machine."""
    for other in () if allocation_id() else map(OtherHost, deck.neighbours()):
        boots = (record.boot for record in other.records(ended_too=False))
        if "-job" not in other.name and boot_id() in boots:
            warn(
                f"The deck '{other.name}' has unfinished jobs on this machine, which now goes by "
                f"'{deck.host}'. If only the name has changed, set GPUDECK_HOST={other.name}."
            )
            return
