"""Keeps a recent sample of the GPUs at hand, so that a slow driver never holds up the daemon."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.probes.gpus import WAKE_TIMEOUT, GpuProbe

INTERVAL = 2.0
AT_REST = 5.0  # while the queue does not change and no console looks on


class GpuWatch:
    """Samples the GPUs in a thread of its own, and keeps the result in `latest`."""

    def __init__(self, simulate: str | None, on_sample: Callable[[], object]) -> None:
        self.simulate = simulate
        self._probe = GpuProbe(simulate, patience=WAKE_TIMEOUT)
        self.latest: GpuReport | None = self._probe.sample() if simulate else None
        self._on_sample = on_sample
        self._wanted = threading.Event()
        self._closed = False
        self.interval = INTERVAL
        self.check = False  # the next sample is to try the driver in a new process
        self.needed = True  # False lets go of an outdated driver, so that it can be reloaded
        self.took = 0.0  # the last sample's length
        threading.Thread(target=self._run, daemon=True).start()

    def hurry(self, *, check: bool = False) -> None:
        """Take the next sample at once, and with `check` try the driver in a new process too."""
        self.check = self.check or check
        self._wanted.set()

    def close(self) -> None:
        self._closed = True
        self._wanted.set()

    def _run(self) -> None:
        while not self._closed:
            self._wanted.clear()
            check, self.check = self.check, False
            if self.latest and self.latest.problem and not self.needed:
                self._probe.close()
            try:
                sample = self._probe.sample(check=check)
                self.took, self.latest = time.time() - sample.time, sample
            except OSError:  # at the process limit, say; the last sample goes stale meanwhile
                self._probe.close()
            self._on_sample()
            self._wanted.wait(self.interval)
        self._probe.close()
