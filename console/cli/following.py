"""Copies a job's log to stdout, and follows it as it grows."""

from __future__ import annotations

import sys
import time
from collections.abc import Sequence

from gpudeck.console.cli.outcomes import report_outcomes
from gpudeck.console.cli.output import say
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.state import NOT_SCHEDULED, WAITING


def write_to_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def follow_to_end(deck: Deck, ids: Sequence[int | str]) -> int:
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


def follow_log(
    deck: Deck, job: Job | JobRow, lines: int | None, from_attempt: int | None = None
) -> None:
    """Print a job's log as it grows, through retries, until the job ends or is blocked."""
    current = job.attempt + 1 if job.state in WAITING else job.attempt
    number = from_attempt or current or 1
    copier, said = None, NOT_SCHEDULED
    started = time.monotonic()
    while True:
        (row,) = deck.rows(job)
        over = row.ended_at is not None or row.state == "blocked"
        while number <= row.attempt:
            if copier is None:
                log = deck.log(job, number)
                assert log is not None
                copier, lines = log.follow(write_to_stdout, lines), None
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
