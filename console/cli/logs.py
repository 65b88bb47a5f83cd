"""`gpudeck logs`, and following a job to its end."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Sequence

from gpudeck.common.errors import UserError
from gpudeck.common.options import at_least
from gpudeck.common.secrets import MASK
from gpudeck.console.cli.arguments import FILTERS, JSON, Arguments, Command, Flag
from gpudeck.console.cli.choosing import one_job
from gpudeck.console.cli.output import open_deck, print_json, say
from gpudeck.console.cli.wait import verdict
from gpudeck.engine.deck import Deck
from gpudeck.engine.jobs.transitions import NOT_SCHEDULED
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.state import WAITING

CHUNK = 1 << 20


class _Copier:
    """Copies a log as it grows, with the job's secrets masked."""

    def __init__(
        self, path: str, lines: int | None, secrets: Sequence[str], write: Callable[[bytes], object]
    ) -> None:
        self._path, self._write = path, write
        self._secrets = [os.fsencode(secret) for secret in secrets]
        self._offset = 0 if lines is None else _start_of_last(path, lines)
        self._held = b""

    def copy(self, *, final: bool) -> None:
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


def _to_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def logs(arguments: Arguments) -> int:
    deck, flags = open_deck(), arguments.flags
    job = one_job(deck, arguments)
    number, lines = flags.get("attempt"), flags.get("lines")
    if number is not None and number > job.attempt:
        raise UserError(f"#{job.ref} has had no attempt {number}; its latest is {job.attempt}.")
    if flags.get("follow") and flags.get("json"):
        raise UserError("--json prints the log so far. Leave out --follow.")
    blocked = job.state == "blocked"
    if flags.get("follow") and number in (None, job.attempt) and not blocked:
        _follow(deck, job, lines)
        return 0
    chunks: list[bytes] = []
    path = job.attempts[(number or job.attempt) - 1].log if job.attempts else None
    if path is None:
        more = f" ({job.reason})." if blocked else "." if job.ended else ". --follow waits for it."
        say(f"#{job.ref} has not started: it is {job.state}{more}")
    elif job.ended and not os.path.exists(path):
        say(f"#{job.ref} has no log: it wrote none, or `gpudeck gc` has freed it.")
    else:
        write = chunks.append if flags.get("json") else _to_stdout
        _Copier(path, lines, deck.secrets(job).values, write).copy(final=True)
    if flags.get("json"):
        text = b"".join(chunks).decode(errors="replace")
        print_json({"id": job.id, "attempt": number or job.attempt, "log": path, "text": text})
    return 0


def follow_to_end(deck: Deck, ids: Sequence[int]) -> int:
    try:
        for job in ids:
            if len(ids) > 1:
                say(f"#{job} {deck.job(job).name}")
            _follow(deck, deck.job(job), None, from_attempt=1)
    except KeyboardInterrupt:
        say("Detached. The job goes on.")
        raise
    return verdict(deck, deck.rows(ids))


def _follow(deck: Deck, job: Job, lines: int | None, from_attempt: int | None = None) -> None:
    """Through retries, until the job has ended or is blocked."""
    number = from_attempt or job.attempt + (job.state in WAITING) or 1
    secrets, copier, said = deck.secrets(job).values, None, NOT_SCHEDULED
    started = time.monotonic()
    while True:
        (row,) = deck.rows(job)
        over = row.ended_at is not None or row.state == "blocked"
        while number <= row.attempt:
            if copier is None:
                path = deck.job(job).attempts[number - 1].log
                copier, lines = _Copier(path, lines, secrets, _to_stdout), None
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


COMMANDS = {
    "logs": Command(
        logs,
        "Print a job's log",
        "JOB",
        "gpudeck logs -f -n 20 sft",
        (
            Flag("follow", "Wait for the job to start, and follow it until it ends", short="f"),
            Flag(
                "lines",
                "Only the last N lines",
                "N",
                short="n",
                aliases=("tail",),
                parse=at_least(0),
            ),
            Flag("attempt", "An earlier attempt's log", "N", parse=at_least(1)),
            *FILTERS,
            JSON,
        ),
    ),
}
