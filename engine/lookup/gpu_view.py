"""Shows a client the GPUs: from the daemon's sample where there is one, else from its own."""

from __future__ import annotations

import os
import threading
import time

from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes.gpus import GpuProbe
from gpudeck.engine.scheduling.occupancy import Occupancy, holder_of, with_holders
from gpudeck.engine.scheduling.set_aside import FACT, standings_from
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.store.queries import FOR_CLUSTER, UNFINISHED, Reader, in_states
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.local.by_hand.samples import share_sample
from gpudeck.engine.wake import running_daemon
from gpudeck.engine.watchers import mark_watched

FRESH = 6.0  # a daemon at rest samples every five seconds, and quickens once it is watched
REMEMBERED = 300.0  # a hung driver makes its samples late; an older one may be of other hardware


class GpuView:
    """Reports the GPUs and who holds them, keeping a probe open while no daemon samples."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._own: tuple[str, GpuProbe, Occupancy] | None = None

    def report(self, settings: Settings, *, fresh: bool = False) -> GpuReport:
        """Return the daemon's recent sample, or ask the driver if there is none or if `fresh`."""
        deck = self._store.deck
        simulate, records = self._store.read(_simulation_and_jobs)
        aside = self._store.read(lambda store: store.fact(FACT))
        holders = [holder_of(deck, record) for record in records if record.attempt.uuids]
        if not fresh:
            mark_watched(deck, "gpus")
        published = read_json(deck.runtime("gpus.json")) or {}
        theirs = GpuReport(0)
        if published and published.get("simulate", "") == simulate and running_daemon(deck):
            theirs = GpuReport.from_json(published["report"])
        age = time.time() - theirs.time
        with self._lock:
            if not fresh and age < FRESH and published.get(FACT) == aside:
                self._close()
                return theirs._replace(gpus=tuple(with_holders(g, holders) for g in theirs.gpus))
            if self._own is None or self._own[0] != simulate:
                self._close()
                probe = GpuProbe(simulate, known=theirs.gpus if age < REMEMBERED else ())
                self._own = simulate, probe, Occupancy(published.get("memory"))
            _, probe, occupancy = self._own
            # A job that was given no GPU may use one all the same.
            holders += [holder_of(deck, record) for record in records if not record.attempt.uuids]
            sample, standings = probe.sample(), standings_from(aside)
            report, _ = occupancy.assess(sample, holders, settings, time.time(), standings)
        if report.gpus:
            share_sample(deck, report)
        return report

    def close(self) -> None:
        # A hung driver must not keep a console from quitting.
        if self._lock.acquire(blocking=False):
            self._close()
            self._lock.release()

    def _close(self) -> None:
        if self._own:
            self._own[1].close()
            self._own = None


def _simulation_and_jobs(store: Reader) -> tuple[str, list[Record]]:
    """Return the `GPUDECK_SIMULATE` that is in force, and the started local jobs.

    While the deck has jobs, its GPUs are those that they were queued for.
    """
    ours = os.environ.get("GPUDECK_SIMULATE", "")
    simulate = store.fact("simulate", ours) if store.any(UNFINISHED) else ours
    return simulate, store.records(f"{in_states(STARTED)} AND ({FOR_CLUSTER}) IS NOT 1")
