"""Copies a job's log to stdout, and follows it as it grows."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence

from gpudeck.common.secrets import MASK
from gpudeck.console.cli.outcomes import report_outcomes
from gpudeck.console.cli.output import say
from gpudeck.engine.deck import Deck
from gpudeck.engine.jobs.transitions import NOT_SCHEDULED
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.state import WAITING

CHUNK = 1 << 20


class LogCopier:
    """Copies a log as it grows, with the job's secrets masked."""

    def __init__(
        self, path: str, lines: int | None, secrets: Sequence[str], write: Callable[[bytes], object]
    ) -> None:
        self._path, self._write = path, write
        self._secrets = [os.fsencode(secret) for secret in secrets]
        self._offset = 0 if lines is None else _start_of_last(path, lines)
        self._held = b""

    def copy(self, *, final: bool) -> None:
        """Write what was added since the last call. With `final`, hold nothing back."""
        if os.path.exists(self._path):
            with open(self._path, "rb") as log:
                if os.fstat(log.fileno()).st_size < self._offset:  # the job truncated it
                    self._offset = 0
                log.seek(self._offset)
                while data := log.read(CHUNK):
                    self._offset += len(data)
                    self._emit(self._held + data)
        if final:
            self._write(self._held)
            self._held = b""

    def _emit(self, data: bytes) -> None:
        for secret in self._secrets:
            data = data.replace(secret, MASK.encode())
        # Hold back an ending that may be the start of a secret.
        starts = (n for s in self._secrets for n in range(1, len(s)) if data.endswith(s[:n]))
        cut = len(data) - max(starts, default=0)
        self._write(data[:cut])
        self._held = data[cut:]


def _start_of_last(path: str, lines: int) -> int:
    """Return the offset at which a file's last lines start."""
    if not os.path.exists(path):
        return 0
    with open(path, "rb") as log:
        size = log.seek(0, os.SEEK_END)
        end = size - 1  # a final newline ends the last line, and starts none
        while lines and end > 0:
            start = log.seek(max(0, end - CHUNK))
            data = log.read(end - start)
            while lines and (found := data.rfind(b"\n")) >= 0:
                data, lines = data[:found], lines - 1
                size = start + found + 1
            end = start
    return 0 if lines else size


def write_to_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def follow_to_end(deck: Deck, ids: Sequence[int]) -> int:
    """Follow each job's log in turn, and return the exit code that `wait` would."""
    try:
        for job in ids:
            if len(ids) > 1:
                say(f"#{job} {deck.job(job).name}")
            follow_log(deck, deck.job(job), None, from_attempt=1)
    except KeyboardInterrupt:
        say("Detached. The job goes on.")
        raise
    return report_outcomes(deck, deck.rows(ids))


def follow_log(deck: Deck, job: Job, lines: int | None, from_attempt: int | None = None) -> None:
    """Print a job's log as it grows, through retries, until the job ends or is blocked."""
    current = job.attempt + 1 if job.state in WAITING else job.attempt
    number = from_attempt or current or 1
    secrets, copier, said = deck.secrets(job).values, None, NOT_SCHEDULED
    started = time.monotonic()
    while True:
        (row,) = deck.rows(job)
        over = row.ended_at is not None or row.state == "blocked"
        while number <= row.attempt:
            if copier is None:
                path = deck.job(job).attempts[number - 1].log
                copier, lines = LogCopier(path, lines, secrets, write_to_stdout), None
            finished = over or number < row.attempt or row.state in WAITING
            copier.copy(final=finished)
            if not finished:
                break
            number, copier = number + 1, None
            if number <= row.attempt or not over:
                say(f"#{row.ref} goes on to attempt {number}.")
        if over:
            return
        waited = time.monotonic() - started
        if row.state in WAITING and row.reason not in (None, said) and waited > 0.5:
            say(f"#{row.ref} is waiting: {(said := row.reason or '')}")
        deck.catch_up()
        time.sleep(min(0.2, 0.02 + waited / 20))
