"""Runs the user's `notify` command for each job that ends."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from contextlib import suppress
from functools import partial

from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.targets.job_source import FoundJob

AT_ONCE = 4
TIMEOUT = 60.0


class Notifier(DaemonStep):
    """Starts a few `notify` commands at a time, and kills any that takes too long."""

    def __init__(self, deck: DeckFolder) -> None:
        self._deck = deck
        self._running: dict[subprocess.Popen[bytes], tuple[int, float]] = {}

    def advance(self, this: Pass) -> None:
        room, command = self._reap(), this.settings.notify
        if not command:
            this.store.forget_ended()
        else:
            for record in this.store.take_ended(room):
                this.afterwards.append(partial(self._notify, command, record))
                this.keep_alive = True
        this.keep_alive = this.keep_alive or bool(self._running)

    def _reap(self) -> int:
        """Collect the commands that have ended, and return how many more may start now."""
        for process, (job, deadline) in list(self._running.items()):
            if (code := process.poll()) is not None:
                del self._running[process]
                if code:
                    _complain(job, f"it ended with status {code}")
            elif time.monotonic() > deadline:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return AT_ONCE - len(self._running)

    def _notify(self, command: str, record: Record) -> None:
        if record.spec.submitter is None:
            return
        import tempfile  # most daemons never need it

        try:
            submitter = ShellEnvironment.load(self._deck, record.spec.submitter)
            # A file, as a command that does not read a pipe could block us.
            with tempfile.TemporaryFile(dir=self._deck.runtime()) as job:
                shown = job_view(FoundJob(self._deck, record))
                job.write(strict_json.dumps(shown.to_json()).encode() + b"\n")
                job.seek(0)
                # The shell goes to the job's folder, as a hung disk would stop the daemon there.
                enter = 'cd "$1" 2>/dev/null; exec /bin/sh -c "$0"'
                process = subprocess.Popen(
                    ["/bin/sh", "-c", enter, command, record.spec.options.cwd or "/"],
                    stdin=job,
                    cwd="/",
                    env={**submitter.environment, "GPUDECK_JOB_ID": str(record.id)},
                    umask=submitter.umask,
                    start_new_session=True,
                )
        except (OSError, UserError) as error:
            _complain(record.id, str(error))
        else:
            self._running[process] = record.id, time.monotonic() + TIMEOUT


def _complain(job: int, problem: str) -> None:
    with suppress(OSError):
        print(f"{time.strftime('%F %T')} notify failed for #{job}: {problem}", flush=True)
