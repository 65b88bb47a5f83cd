"""Works out which checkpoints a job wrote itself, as it may resume from no others.

A checkpoint is a job's if it was saved while that job ran, and no rival ran then: another job
whose output, command or log names its folder. Among rivals the logs decide. Each attempt leaves a
link to its folder, by which the others know when it ran:

timeline/open/      attempts that were not yet seen to have ended
timeline/N/         those that were seen to have ended in the Nth period since 1970
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.readers.files.checkpoints import (
    CLOCK_TICK,
    Checkpoint,
    is_checkpoint_name,
    saved_at,
    step_in,
)
from gpudeck.engine.readers.files.folder_scan import scan_folder
from gpudeck.engine.readers.params import command_params
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex

_OUTPUT_ARGUMENTS = ("output_dir", "out_dir", "logdir", "log_dir")
_HEAD_SEARCHED, _TAIL_SEARCHED = 256 << 10, 4 << 20
_PERIOD = 600
_TIME_TO_CLAIM = 60.0  # a log names a checkpoint within this long of saving it
_MOST_MENTIONS = 2000
_END_OF_NAME = r"(?![\w=-]|\.\w)"
_SEPARATOR = re.compile(r"[\s'\"`,;:()\[\]{}<>|&]|(?<!\S)[-+\w.]+=")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SAVING = re.compile(r"\b(sav(e|ed|ing)|writ(ing|ten)|wrote|dump(ed|ing))\b", re.I)
_UNNAMED, _NAMED, _SAVED = range(3)  # how strongly a log claims a path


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
    """Tells one job's checkpoints from the others in its output."""

    def __init__(self, deck: DeckFolder, record: Record) -> None:
        self._deck, self._record, self._output = deck, record, output_of(record)
        self._job = JobFolder(deck, record.id)
        self._own = [
            _AttemptClaims(self._job.attempt(each.number), record) for each in record.attempts
        ]
        self._others: dict[tuple[str, str], _AttemptClaims | None] = {}  # by deck and link
        self._unrivalled: set[Checkpoint] = set()

    def register(self) -> None:
        """Let other jobs know that the latest attempt runs from now on."""
        timeline, number = _timeline(self._deck), len(self._record.attempts)
        with suppress(OSError):
            os.makedirs(folder := f"{timeline}/open", 0o700, exist_ok=True)
            os.symlink(self._job.attempt(number).path, f"{folder}/{self._record.id}-{number}")
            for name in os.listdir(folder):
                if os.path.exists(f"{folder}/{name}/result"):
                    ended = f"{timeline}/{int(time.time() // _PERIOD)}"
                    os.makedirs(ended, 0o700, exist_ok=True)
                    os.rename(f"{folder}/{name}", f"{ended}/{name}")

    def wrote(self, checkpoint: Checkpoint) -> bool:
        """Say whether a checkpoint that was saved while the job ran is its own."""
        if checkpoint in self._unrivalled:
            return True
        if (theirs := self._rival_claim(checkpoint)) is not None:
            return self._own_claim(checkpoint) > theirs
        if time.time() > checkpoint.modified + _TIME_TO_CLAIM:
            self._unrivalled.add(checkpoint)
        return True

    def to_resume_from(self, earlier: RunSummary) -> str | None:
        """Return the newest whole checkpoint of the earlier attempts, as the disk is now."""
        spans = [(a.started_at - CLOCK_TICK, a.ended_at or 0) for a in self._record.attempts[:-1]]
        found = scan_folder(self._output) if self._output else None
        furthest = self._furthest_step(found.checkpoints if found else ())

        def is_own(checkpoint: Checkpoint) -> bool:
            path, step, modified = checkpoint
            if furthest and (step or 0) > furthest and not self._own_claim(checkpoint):
                return False
            if (path, modified) == (earlier.checkpoint, earlier.checkpoint_time):
                return self._own_claim(checkpoint) >= (self._rival_claim(checkpoint) or _UNNAMED)
            return any(start <= modified <= end for start, end in spans) and self.wrote(checkpoint)

        index = CheckpointIndex({}, is_own, None)
        if found:
            index.update(found)
        newest, last = index.newest(), earlier.checkpoint
        # The job may have named that one in an event, so it need not look like a checkpoint.
        if last and is_own(Checkpoint(last, step_in(os.path.basename(last)), saved_at(last))):
            return newest if newest and saved_at(newest) > saved_at(last) else last
        return newest

    def _furthest_step(self, checkpoints: Iterable[Checkpoint]) -> int | None:
        """Return a step that the job cannot have passed, if what it reported shows one."""
        reported = 0
        for attempt in self._own[:-1]:
            if (result := attempt.folder.result()) is None:  # it may have gone on unwatched
                return None
            if progress := result.summary.progress:
                bare_bar = progress.step == progress.total and not result.summary.metrics
                if progress.per_epoch or progress.step == progress.epoch or bare_bar:
                    return None  # it counted something else than its checkpoints do
                reported += progress.step or 0  # a resumed run may count from 0 again
        for each in sorted(checkpoints, key=lambda each: -(each.step or 0))[:20]:
            if (each.step or 0) > reported and self._own_claim(each):
                reported = each.step or 0
        # Its next report was due by twice the last, unless that was only of its first step.
        return 2 * reported + 10 if reported > 1 else None

    def _own_claim(self, checkpoint: Checkpoint) -> int:
        return max(attempt.claim(checkpoint.path, writes_there=True) for attempt in self._own)

    def _rival_claim(self, checkpoint: Checkpoint) -> int | None:
        """Return the strongest claim that a rival's log makes to it, or None if it has no rival."""
        folders, folder = [], checkpoint.path
        while self._output and f"{folder}/".startswith(f"{self._output}/"):
            folders.append(folder)
            folder = os.path.dirname(folder)
        claims = []
        for other in self._running_at(checkpoint.modified) if folders else ():
            writes_there = any(map(other.may_write_to, folders))
            if (claim := other.claim(checkpoint.path, writes_there=writes_there)) or writes_there:
                claims.append(claim)
        return max(claims, default=None)

    def _running_at(self, moment: float) -> Iterator[_AttemptClaims]:
        """Yield the attempts of other jobs, on any host of this home, that ran at that time."""
        for deck in (self._deck, *self._deck.neighbours()):
            for link in _links_since(_timeline(deck), moment):
                if (key := (deck.path, link.name)) not in self._others:
                    with suppress(OSError):  # it was moved to a folder that is yet to be listed
                        self._others[key] = self._claims_of(deck, link)
                if (other := self._others.get(key)) and other.ran_at(moment):
                    yield other

    def _claims_of(self, deck: DeckFolder, link: os.DirEntry[str]) -> _AttemptClaims | None:
        started = link.stat(follow_symlinks=False).st_mtime
        job, number = map(int, link.name.split("-"))
        folder = JobFolder(deck, job)
        if folder.path == self._job.path or (record := folder.read()) is None:
            return None
        ended = next((each.ended_at for each in record.attempts if each.number == number), None)
        if ended and ended < self._record.attempts[0].started_at:
            return None
        return _AttemptClaims(folder.attempt(number), record, started, ended)


class _AttemptClaims:
    """Says when an attempt ran, and which paths its command, its log and its events name."""

    def __init__(
        self, folder: AttemptFolder, record: Record, started: float = 0, ended: float | None = None
    ) -> None:
        self.folder, self._started, self._ended = folder, started, ended
        self._cwd, self._output = record.spec.options.cwd or "/", output_of(record)
        self._command = " ".join((*record.spec.command, *record.spec.options.variables().values()))
        self._searched: dict[tuple[str, str, bool], tuple[int, int]] = {}  # the size, and the claim

    def ran_at(self, moment: float) -> bool:
        if self._ended is None:
            with suppress(OSError):
                self._ended = os.path.getmtime(self.folder.file("result"))
        return self._started <= moment <= (self._ended or moment)

    def may_write_to(self, path: str) -> bool:
        real = os.path.realpath(path)
        if self._output and os.path.realpath(self._output) == real:
            return True
        if real == os.path.realpath(self._cwd):  # any job may name its own working folder
            return False
        return bool(self._claim_in(self._command, path, writes_there=False) or self.claim(path))

    def claim(self, path: str, *, writes_there: bool = False) -> int:
        """Return how strongly its log or events claim a path, reading only what is new."""
        strongest = _UNNAMED
        for file in (self.folder.log, self.folder.file("events")):
            done, claim = self._searched.get(key := (file, path, writes_there), (0, _UNNAMED))
            with suppress(OSError):
                if claim < _SAVED and (size := os.path.getsize(file)) > done:
                    text = _text_between(file, max(0, done - 4096), size)
                    claim = max(claim, self._claim_in(text, path, writes_there=writes_there))
                    claim = _SAVED if claim and file != self.folder.log else claim
                    self._searched[key] = size, claim
            strongest = max(strongest, claim)
        return strongest

    def _claim_in(self, text: str, path: str, *, writes_there: bool) -> int:
        """Return how strongly a text claims a path. With `writes_there`, its last parts will do."""
        name, real = os.path.basename(path), os.path.realpath(path)
        strongest = _UNNAMED
        or_inside = is_checkpoint_name(name, folder=True)
        for word, claim in set(_mentions(text, name, or_inside=or_inside)):
            meant = os.path.realpath(os.path.join(self._cwd, os.path.expanduser(word)))
            if meant == real or (writes_there and not os.path.exists(meant)):
                strongest = max(strongest, claim)
        return strongest


def forget_removed(deck: DeckFolder) -> None:
    """Delete the links of jobs that were removed."""
    for folder, _, dangling in os.walk(_timeline(deck), topdown=False):
        with suppress(OSError):
            for name in dangling:
                os.unlink(f"{folder}/{name}")
            os.rmdir(folder)


def _timeline(deck: DeckFolder) -> str:
    return f"{deck.path}/timeline"


def _links_since(timeline: str, moment: float) -> Iterator[os.DirEntry[str]]:
    """Yield the links of attempts that may have ended after that time, or not at all."""
    with suppress(OSError), os.scandir(f"{timeline}/open") as links:
        yield from links
    with suppress(OSError):
        for period in os.listdir(timeline):
            if period.isdigit() and int(period) >= moment // _PERIOD - 1:
                with suppress(OSError), os.scandir(f"{timeline}/{period}") as links:
                    yield from links


def _text_between(path: str, start: int, end: int) -> str:
    """Return that part of a file, without the middle if it is long."""
    with open(path, "rb") as file:
        file.seek(start)
        head = file.read(min(end - start, _HEAD_SEARCHED))
        file.seek(max(file.tell(), end - _TAIL_SEARCHED))
        return os.fsdecode(head + file.read(end - file.tell()))


def _mentions(text: str, name: str, *, or_inside: bool) -> Iterator[tuple[str, int]]:
    """Yield each path in a text whose last part is this name, with the claim that its line makes.

    The path of a file directly in it counts if that is being saved, and with `or_inside` any does.
    """
    for found in islice(re.finditer(re.escape(name) + _END_OF_NAME, text), _MOST_MENTIONS):
        before = text[max(0, found.start() - 1000) : found.start()]
        before = _COLOUR.sub("", before[max(before.rfind("\n"), before.rfind("\r")) + 1 :])
        after = text[found.end() : found.end() + 200].partition("\n")[0]
        folder = _SEPARATOR.split(before)[-1]
        claim = _SAVED if _SAVING.search(f"{before} {after}") else _NAMED
        depth = len(re.findall(r"/[\w.]", _SEPARATOR.split(after)[0]))
        is_meant = or_inside or depth == 0 or (depth == 1 and claim == _SAVED)
        if is_meant and folder[-1:] in ("", "/") and "\0" not in folder:
            yield folder + name, claim
