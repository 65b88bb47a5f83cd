"""Works out which checkpoints a job wrote itself, as it may resume from no others.

A checkpoint is a job's if it was saved while that job ran, and no other job with the same output
ran then. Each attempt leaves a link to its folder under `writers/`, by which the others know.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.readers.files.checkpoints import CLOCK_TICK, Checkpoint, saved_at
from gpudeck.engine.readers.files.folder_scan import survey
from gpudeck.engine.readers.params import command_params
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex

_OUTPUT_ARGUMENTS = ("output_dir", "out_dir", "logdir", "log_dir")
_LOG_SEARCHED = 4 << 20


def output_of(record: Record) -> str | None:
    """Return the job's output, or else where its arguments tell an unmodified script to write."""
    options = record.spec.options
    if options.output:
        return options.output
    params = command_params(record.spec.command) if record.spec.command else {}
    named = next((params[key] for key in _OUTPUT_ARGUMENTS if key in params), None)
    if not isinstance(named, str):
        return None
    return os.path.normpath(os.path.join(options.cwd or "/", named))


class CheckpointOwners:
    def __init__(self, deck: DeckFolder, record: Record) -> None:
        self._deck, self._record, self._output = deck, record, output_of(record)
        self._job = JobFolder(deck, record.id)
        self._unrivalled: set[Checkpoint] = set()
        self._long_over: set[str] = set()  # the links of attempts that ended before this job began

    def register(self) -> None:
        """Let other jobs know that the latest attempt writes to the output from now on."""
        if self._output:
            number = len(self._record.attempts)
            with suppress(OSError):
                os.makedirs(folder := _writers(self._deck, self._output), 0o700, exist_ok=True)
                os.symlink(self._job.attempt(number).path, f"{folder}/{self._record.id}-{number}")

    def wrote(self, checkpoint: Checkpoint) -> bool:
        """Whether a checkpoint that was saved while the job ran is its own."""
        if checkpoint not in self._unrivalled:
            rivals = list(self._rivals(checkpoint))
            if rivals:  # the logs decide, and one of them may yet name it
                attempts = (self._job.attempt(each.number) for each in self._record.attempts)
                name = os.fsencode(os.path.relpath(checkpoint.path, self._output))
                ours = any(_names(attempt, name) for attempt in attempts)
                return ours and not any(_names(rival, name) for rival in rivals)
            self._unrivalled.add(checkpoint)
        return True

    def to_resume_from(self, earlier: RunSummary) -> str | None:
        """Return the newest whole checkpoint of the earlier attempts, as the disk is now."""
        spans = [(a.started_at - CLOCK_TICK, a.ended_at or 0) for a in self._record.attempts[:-1]]

        def is_own(checkpoint: Checkpoint) -> bool:
            path, _, modified = checkpoint
            untouched = (path, modified) == (earlier.checkpoint, earlier.checkpoint_time)
            in_time = any(start <= modified <= end for start, end in spans)
            return untouched or (in_time and self.wrote(checkpoint))

        found = survey(self._output) if self._output else None
        shelf = CheckpointIndex({}, is_own, None)
        if found:
            shelf.take(found)
        newest, last = shelf.newest(), earlier.checkpoint
        # The job may have named that one in an event, so it need not look like a checkpoint.
        if last and is_own(reported := Checkpoint(last, None, saved_at(last))):
            return newest if newest and saved_at(newest) > reported.modified else last
        return newest

    def _rivals(self, checkpoint: Checkpoint) -> Iterator[AttemptFolder]:
        """Yield other jobs' attempts that ran at its time, with our output or one inside it."""
        folder = checkpoint.path
        while self._output and f"{folder}/".startswith(f"{self._output}/"):
            for deck in (self._deck, *self._deck.neighbours()):
                with suppress(FileNotFoundError), os.scandir(_writers(deck, folder)) as links:
                    for link in links:
                        if link.path not in self._long_over and self._ran(link, checkpoint):
                            yield AttemptFolder(os.readlink(link))
            folder = os.path.dirname(folder)

    def _ran(self, link: os.DirEntry[str], checkpoint: Checkpoint) -> bool:
        if os.path.dirname(os.readlink(link)) == self._job.path or not link.is_dir():
            return False
        result = f"{link.path}/result"
        ended = os.path.getmtime(result) if os.path.exists(result) else float("inf")
        if ended < self._record.attempts[0].started_at:
            self._long_over.add(link.path)
        return link.stat(follow_symlinks=False).st_mtime <= checkpoint.modified <= ended


def forget_removed(deck: DeckFolder) -> None:
    """Delete the links of jobs that were removed."""
    for folder, _, dangling in os.walk(f"{deck.path}/writers", topdown=False):
        with suppress(OSError):
            for name in dangling:
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)


def _writers(deck: DeckFolder, output: str) -> str:
    key = os.fsencode(os.path.realpath(output))
    return f"{deck.path}/writers/{zlib.crc32(key):08x}{zlib.adler32(key):08x}"


def _names(attempt: AttemptFolder, name: bytes) -> bool:
    with suppress(OSError), open(attempt.log, "rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_SEARCHED))
        return name in log.read()
    return False
