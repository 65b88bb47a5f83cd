"""Holds what differs between supervising an attempt here and in a cluster's allocation."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.model.stack import Stack
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.settings.config_file import Settings, last_settings
from gpudeck.engine.supervisor.invocation import Invocation, prepare


class Site:
    """A site is where one attempt runs: this machine, unless a target subclasses it."""

    # Whether another scheduler sets the job's limits, and signals, suspends and ends it.
    has_own_scheduler = False

    def __init__(self, deck: DeckFolder, record: Record) -> None:
        self.deck, self.record = deck, record
        self.time_limit = record.spec.options.time or None  # the one that the supervisor enforces

    def settings(self) -> Settings:
        """Return the settings as they are now, without raising."""
        return last_settings(self.deck)

    def invocation(self, earlier: RunSummary | None) -> Invocation:
        """Return the attempt's command, folder and environment."""
        return prepare(self.deck, self.record, earlier)

    def gpu_report(self, settings: Settings) -> GpuReport | None:
        """Return the daemon's recent sample of the GPUs that the attempt was given, or uses."""
        job, attempt = self.record.id, self.record.attempt
        if not attempt.hides_gpus:
            return None
        with suppress(OSError, UserError):
            published = read_json(self.deck.runtime("gpus.json"))
            if published and time.time() - published["report"]["time"] < 10:
                gpus = [
                    gpu
                    for gpu in published["report"]["gpus"]
                    if gpu["uuid"] in attempt.uuids or job in (p["job"] for p in gpu["processes"])
                ]
                return GpuReport.from_json({**published["report"], "gpus": gpus}) if gpus else None
        return None

    def stacks_on_other_nodes(self) -> list[Stack]:
        """Return the stacks of the attempt's processes on any other machines that it has."""
        return []

    def reason_to_stop(self, seconds_run: float) -> str | None:
        """Return a reason of the site's own to stop the job now, if it has one."""
        return None

    def grace(self, why: str, settings: Settings) -> float:
        """Return the time from SIGTERM to SIGKILL, for a job that is stopped for this reason."""
        return settings.grace if why == "left_running" else settings.grace_for(why)

    def send_sigterm(self, members: Sequence[Process]) -> set[int]:
        """Ask those to end that need the site's own way of doing so, and return their pids."""
        return set()

    def cancel(self) -> bool:
        """Have the scheduler end the job, and say whether it will."""
        return False

    def is_ending(self, *, signalled: bool) -> bool:
        """Say whether the scheduler is ending the job, so that its exit status means little."""
        return False

    def final_result(self, result: Status) -> Status:
        """Return the result that is to be written for the attempt."""
        return result
