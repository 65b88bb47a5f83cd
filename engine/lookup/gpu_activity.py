"""Takes the readings that only a person needs: what each process does, and the GPUs' sensors."""

from __future__ import annotations

import threading
import time

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.lookup.process_list import ProcessList
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.gpu_activity import GpuActivity
from gpudeck.engine.probes.gpu_details import DetailsProbe
from gpudeck.engine.targets.job_source import ANY_AGE
from gpudeck.engine.targets.local.by_hand.source import RunsByHand


class ActivityView:
    """Reads nothing between two looks. Threads may share it."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._lock = threading.Lock()
        self._probe, self._processes = DetailsProbe(), ProcessList()
        self._max_age = 0.0  # of the list of runs by hand; after one look, at its own pace

    def look(self, report: GpuReport, *, sensors: bool, tree: bool) -> GpuActivity:
        """Describe the processes in a report, with their relatives and the sensors if asked."""
        readable = (gpu for gpu in report.gpus if not (gpu.simulated or gpu.error))
        indices = sorted({gpu.index for gpu in readable if sensors or gpu.processes})
        (by_hand := RunsByHand(self._deck)).look(self._max_age)
        self._max_age = ANY_AGE
        with self._lock:
            details = self._probe.read(indices, sensors=sensors)
            listed, host = self._processes.read(
                report, details.sm, by_hand.jobs_by_pid(), tree=tree
            )
        return GpuActivity(time.time(), tuple(listed), details.sensors, host)

    def close(self) -> None:
        # A hung driver must not keep a console from quitting.
        if self._lock.acquire(blocking=False):
            self._probe.close()
            self._lock.release()
