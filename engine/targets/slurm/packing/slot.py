"""Runs one point of a pack after another, as the program of one job step."""

from __future__ import annotations

import gc
import os
import signal
import sys
import time
import traceback
from functools import partial
from typing import NoReturn

import psutil  # noqa: F401  # here, so that no point has to import it

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.probes.gpus import WAKE_TIMEOUT, GpuProbe
from gpudeck.engine.supervisor.attempt import name_process
from gpudeck.engine.supervisor.process_tree import survivors
from gpudeck.engine.supervisor.signal_relay import signals_to_relay
from gpudeck.engine.supervisor.sleeper import Sleeper
from gpudeck.engine.targets.slurm.batch import run_attempt
from gpudeck.engine.targets.slurm.packing.leader import OUT_OF_TIME
from gpudeck.engine.targets.slurm.packing.site import PackClock, PackedSite
from gpudeck.engine.targets.slurm.packing.tickets import BEGUN_NOTE, Tickets
from gpudeck.engine.targets.slurm.readiness import Declined, ready_record

BROKEN = 1  # the exit code of a slot whose point was killed; the leader then asks Slurm why


def main() -> NoReturn:
    name_process("gpudeck-slot")
    slot = _Slot(Tickets(DeckFolder(sys.argv[1]), sys.argv[2]), sys.argv[3])
    gc.freeze()  # a collection would otherwise copy every shared page into each supervisor
    slot.run()
    print(BEGUN_NOTE, flush=True)
    sys.exit(0)


class _Slot:
    def __init__(self, tickets: Tickets, name: str) -> None:
        self._tickets, self._deck, self._name = tickets, tickets.deck, name
        self._slurm_id = os.environ["SLURM_JOB_ID"]
        self._signals = Sleeper(signals_to_relay())
        self._probe = GpuProbe(patience=WAKE_TIMEOUT)  # shared, as the driver is slow to start
        self._clock: PackClock | None = None
        self._attempts = 0
        self._first = not tickets.is_late()  # the next attempt has the whole allocation
        self._longest = 0.0  # seconds, of the attempts so far

    def run(self) -> None:
        """Go through the points until none is ready. One that was held may be by the end."""
        before = None
        while before != self._attempts:
            before = self._attempts
            for job in self._tickets.free():
                if self._tickets.take(job, self._name):
                    self._run_point(job)

    def _run_point(self, job: int) -> None:
        """Run a point and its retries, and give its ticket back unless it has ended."""
        while True:
            try:
                record = ready_record(self._deck, job, self._tickets.token, self._slurm_id)
            except Declined:
                self._tickets.give_back(job)
                return
            if code := self._reason_to_leave(record):
                self._tickets.give_back(job)
                sys.exit(code)
            if self._run_attempt(record).state != "queued":
                return

    def _reason_to_leave(self, record: Record) -> int | None:
        if signal.SIGTERM in self._signals.sleep(0):
            return BROKEN
        self._clock = self._clock or PackClock(self._slurm_id, record)
        has_time = self._clock.has_time_for(self._longest)
        return None if has_time or self._first else OUT_OF_TIME

    def _run_attempt(self, record: Record) -> Record:
        if record.spec.options.gpus:
            self._probe.sample()  # starts its worker here, where it outlasts the point
        started = time.monotonic()
        if (supervisor := os.fork()) == 0:
            self._supervise(record)
        os.waitpid(supervisor, 0)
        self._attempts, self._first = self._attempts + 1, False
        self._longest = max(self._longest, time.monotonic() - started)
        ended = replay(self._deck, record)
        if ended.state in STARTED:
            status = JobFolder(self._deck, record.id).attempt(len(ended.attempts)).status()
            for process in survivors(ended.attempt.token, status and status.process):
                process.send(signal.SIGKILL)  # the next point gets their GPUs
        if ended.state in STARTED or len(ended.attempts) == len(record.attempts):
            sys.exit(BROKEN)
        return ended

    def _supervise(self, record: Record) -> NoReturn:
        try:
            name_process(f"gpudeck#{record.id}")
            assert self._clock is not None
            site = partial(PackedSite, clock=self._clock, first=self._first)
            run_attempt(self._deck, record, self._slurm_id, site, self._probe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
