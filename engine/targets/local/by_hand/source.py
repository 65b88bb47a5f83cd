"""Gives commands and consoles the work that the user started by hand."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes import processes
from gpudeck.engine.probes.interpreter import module_command
from gpudeck.engine.targets.job_source import ANY_AGE, JobSource
from gpudeck.engine.targets.local.by_hand import ending, samples
from gpudeck.engine.targets.local.by_hand.hand_list import NAME, HandList, HandRun

STOPPING_MODULE = "gpudeck.engine.targets.local.by_hand.stopping"
SEEK_EVERY = 5.0  # seconds, for a console
SEEK_PAUSE_EACH = 0.25  # seconds for each run, where there are so many that this is longer
PATIENCE = 3.0  # seconds for which a list waits for the driver
JUST_ENDED = 3600.0


class RunsByHand(JobSource):
    """The `JobSource` named `pid`. A job's id is the pid of its root."""

    name = NAME
    managed = False
    knows_outcome = False
    where_to_change = "It was started by hand."

    def __init__(self, deck: DeckFolder) -> None:
        self._deck, self._list = deck, HandList(deck)
        self.folder = self._list.folder
        self._problem: str | None = None

    def look(
        self,
        max_age: float,
        names: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Note which have ended, and seek new ones if that is due or a name is unknown.

        The daemon, which looks on another's behalf, never seeks: it has a pid that is known.
        """
        runs, sought_at = self._list.read()
        alive = {pid: run for pid, run in runs.items() if run.ended_at is None}
        pids = [int(name) for name in names if name.isdecimal()]
        unknown = [pid for pid in pids if pid not in alive and processes.read_process(pid)]
        pace = max(SEEK_EVERY, len(alive) * SEEK_PAUSE_EACH)
        due = not 0 <= time.time() - sought_at < min(max_age, pace)
        report, is_console = None, max_age == ANY_AGE
        if environment is None and unknown:
            report = samples.own_sample(self._deck, None)
        elif environment is None and due:
            report = samples.shared_sample(self._deck) or samples.own_sample(self._deck, PATIENCE)
        seeks = report is not None and bool(alive or any(gpu.foreign for gpu in report.gpus))
        # A console looks all the time, and may leave the others until the next search.
        awaited = (
            r for r in alive.values() if due or r.pid in pids or r.cancelled or not is_console
        )
        if seeks or any(ending.state_now(run) != run.state for run in awaited):
            with suppress(OSError), self._list.changing(sought=seeks) as runs:  # as on a full disk
                runs.update({pid: ending.followed(run) for pid, run in runs.items()})
                if report and seeks:
                    from gpudeck.engine.targets.local.by_hand.finding import note_holders

                    note_holders(self._list, runs, report)
        self._runs = runs
        if environment is None:
            self._problem = next((self._why_no_job(pid) for pid in pids if pid not in runs), None)

    def version(self) -> object:
        return tuple((run.identity, run.state) for run in self._runs.values()) or None

    def problem(self) -> str | None:
        """Say why a name that `look` was given is no job's."""
        return self._problem

    def records(self, *, ended_too: bool) -> list[Record]:
        since = 0 if ended_too else time.time() - JUST_ENDED
        return [r.record() for r in self._runs.values() if not r.ended_at or r.seen_at > since]

    def records_between(self, first: int, last: int) -> list[Record]:
        return [run.record() for pid, run in self._runs.items() if first <= pid <= last]

    def log_path(self, record: Record, attempt: int) -> str:
        return self._runs[record.id].log

    def error_log(self, record: Record) -> str:
        return self._runs[record.id].error_log

    def status(self, record: Record) -> Status:
        return self._runs[record.id].status()

    def cancel(self, record: Record) -> None:
        """Stop the run's whole tree. The root's start time is checked before any signal."""
        import subprocess

        from gpudeck.engine.settings.config_file import load_settings, settings_path

        grace = load_settings(settings_path(), self._deck.runtime("settings.json")).grace
        identity = record.attempt.token
        with suppress(OSError), self._list.changing() as runs:
            if (run := runs.get(record.id)) and run.identity == identity and not run.ended_at:
                runs[record.id] = run._replace(cancelled=True, seen_at=time.time())
        subprocess.run(
            module_command(STOPPING_MODULE, str(grace), identity),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            check=True,
        )

    def jobs_by_pid(self) -> dict[int, str]:
        """Name the job of each process that was last seen to hold a GPU for one of these runs."""
        return {int(pid): f"{NAME}:{run.pid}" for run in self._runs.values() for pid in run.holders}

    @cached_property
    def _runs(self) -> dict[int, HandRun]:
        return self._list.read().runs

    def _why_no_job(self, pid: int) -> str:
        from gpudeck.engine.probes.process_roots import is_own, lineage

        if (process := processes.read_process(pid)) is None:
            return f"There is no process {pid}."
        if not is_own(pid):
            return f"Process {pid} is {processes.user_of(pid)}'s, and only your own are jobs."
        identities = {run.identity for run in self._runs.values()}
        if root := next((p for p in lineage(process) if p.identity in identities), None):
            return f"Process {pid} is part of {NAME}:{root.pid}. Name that."
        if processes.token_of(pid):
            return f"Process {pid} is part of a job that gpudeck started. Name that job."
        return (
            f"Process {pid} is no job, as it has not been seen on a GPU. `gpudeck ls` lists them."
        )
