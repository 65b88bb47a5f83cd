"""Works out which checkpoints a job wrote itself, as it may resume from no others.

What a job owns is one save of a checkpoint, and not its path. A save is a job's if it was made
while that job ran, and no rival ran then: another job whose output, command or log names its
folder. Among rivals the logs decide. The supervisor judges each save as it sees it, and a retry
goes by that record.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import timeline
from gpudeck.engine.jobs.checkpoint_ledger import CheckpointLedger, Save
from gpudeck.engine.jobs.file_growth import FileGrowth
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.path_claims import SAVED, UNNAMED, PathClaims, output_of
from gpudeck.engine.jobs.record import AttemptRecord, Record
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.readers.files.checkpoints import (
    CLOCK_TICK,
    Checkpoint,
    is_whole,
    saved_at,
    step_in,
)
from gpudeck.engine.readers.files.folder_scan import scan_folder
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex

_TIME_TO_CLAIM = 60.0  # a log names a checkpoint within this long of saving it
_JUDGED_AT_THE_END = 16  # of its own; each takes a search of its rivals' logs


class _Sighting(NamedTuple):
    """Places the last save of a path in the attempt's log and events, by their sizes."""

    modified: float
    when_saved: dict[str, int]
    when_earlier_seen: dict[str, int]  # at the first look that found the save before it whole
    when_seen: dict[str, int] | None = None  # the same, for this save


class CheckpointOwners:
    """Tells one job's checkpoints from the others in its output."""

    def __init__(self, deck: DeckFolder, record: Record) -> None:
        self._deck, self._record, self._output = deck, record, output_of(record)
        self._job = JobFolder(deck, record.id)
        self._own = [PathClaims(self._job.attempt(each.number), record) for each in record.attempts]
        self._ledger = CheckpointLedger(self._own[-1].folder)
        self._growth = FileGrowth(self._own[-1].files)
        self._sightings: dict[str, _Sighting] = {}
        self._others: dict[tuple[JobFolder, int], _OtherAttempt | None] = {}
        self._unrivalled: set[Checkpoint] = set()

    def begin(self) -> None:
        """Start to date the lines of the latest attempt's log, if the job can resume."""
        if self._record.spec.options.resume_args:
            self._growth.follow()

    def wrote(self, checkpoint: Checkpoint) -> bool:
        """Say whether a checkpoint that was saved while the job runs is its own, and record it."""
        if checkpoint in self._unrivalled:
            return True
        save = self._with_rivals(checkpoint, self._ledger)
        self._ledger.add(save := save._replace(own_claim=self._claim_to_save(checkpoint)))
        if save.rival_claim is None and time.time() > checkpoint.modified + _TIME_TO_CLAIM:
            self._unrivalled.add(checkpoint)
        return save.is_own

    def alone_may_have_written(
        self, path: str, modified: float, *, before: float | None, strangers_since: float | None
    ) -> bool:
        """Say whether a file that was written while the job ran can be no other run's.

        `before` is its time as this attempt began, and `strangers_since` says since when a script
        that is no job has run in the same folder. Of rivals, the one to name it closest wins.
        """
        own, cwd = self._own[-1], self._record.spec.options.cwd or "/"
        places = [path]
        while (parent := os.path.dirname(places[-1])) not in (cwd, "/"):
            places.append(parent)
        running = list(self._running_at(modified))
        rivals = [other for other in running if other.may_have_written(places, cwd)]
        if before is not None and (
            any(other in rivals for other in self._running_at(before))
            or (strangers_since is not None and strangers_since <= before)
        ):
            return False
        for place in places:
            if any(other.names(place) for other in rivals):
                return False
            if own.names(place, in_script=place in places[:2]):  # any script may name `runs`
                return True
        return not rivals and strangers_since is None

    def finish(self, found: Iterable[Checkpoint], last: str | None) -> None:
        """Judge the checkpoints that the attempt left. `last` is the one that its summary names."""
        self._growth.stop()
        since = self._record.attempt.started_at - CLOCK_TICK
        new = [each for each in found if each.modified >= since]
        new.sort(key=lambda each: (each.step or 0, each.modified), reverse=True)
        list(islice(filter(self.wrote, new), _JUDGED_AT_THE_END))
        if last:
            named, own = _as_it_is(last), self._own[-1]
            is_declared = own.claim_to_save(own.folder.file("events"), last, 0, 0)
            if named.modified >= since or is_declared:
                self.wrote(named)
        self._record_unrivalled(new)
        self._ledger.complete()

    def to_resume_from(self, earlier: RunSummary) -> str | None:
        """Return the newest whole checkpoint of the earlier attempts, as the disk is now."""
        ledgers = [CheckpointLedger(each.folder) for each in self._own[:-1]]
        found = scan_folder(self._output) if self._output else None
        furthest = self._furthest_step(found.checkpoints if found else ())

        def left_by(
            checkpoint: Checkpoint, attempt: AttemptRecord, ledger: CheckpointLedger
        ) -> bool:
            path, _, modified = checkpoint
            # A checkpoint that came back from an archive has lost the fraction of its time.
            if (seen := ledger.saves.get(path)) and modified in (seen.modified, seen.modified // 1):
                checkpoint = checkpoint._replace(modified=seen.modified)
            elif ledger.is_complete or not (
                attempt.started_at - CLOCK_TICK <= modified <= (attempt.ended_at or 0)
            ):
                return False
            return self._with_rivals(checkpoint, ledger).is_own

        def is_own(checkpoint: Checkpoint) -> bool:
            if furthest and (checkpoint.step or 0) > furthest and not self._ever_named(checkpoint):
                return False
            pairs = [*zip(self._record.attempts, ledgers, strict=False)]
            del pairs[: self._record.first_attempt - 1]
            return any(left_by(checkpoint, attempt, ledger) for attempt, ledger in pairs)

        index = CheckpointIndex({}, is_own, None)
        if found:
            index.update(found)
        newest, last = index.newest(), earlier.checkpoint
        # The job may have named that one in an event, so it need not look like a checkpoint.
        if last and is_own(_as_it_is(last)):
            return newest if newest and saved_at(newest) > saved_at(last) else last
        return newest

    def saver(self, checkpoint: Checkpoint) -> AttemptRecord | None:
        """Return the attempt of an ended job's present run that surely made this very save."""
        for attempt, ledger in self._final_ledgers:
            seen = ledger.saves.get(checkpoint.path)
            is_listed = seen is not None and seen.modified == checkpoint.modified
            if is_listed and self._with_rivals(checkpoint, ledger).is_own:
                return attempt
        return None

    @cached_property
    def _final_ledgers(self) -> list[tuple[AttemptRecord, CheckpointLedger]]:
        attempts = self._record.attempts[self._record.first_attempt - 1 :]
        return [(each, CheckpointLedger(self._job.attempt(each.number))) for each in attempts]

    def _record_unrivalled(self, saves: Iterable[Checkpoint]) -> None:
        """List the saves that came too quickly to be judged, if no job could have rivalled them."""
        listed = {(save.path, save.modified) for save in self._ledger.saves.values()}
        if not (saves := [each for each in saves if (each.path, each.modified) not in listed]):
            return
        folders = {folder for each in saves for folder in self._folders_of(each)[1:]}
        first, last = min(each.modified for each in saves), max(each.modified for each in saves)
        others = self._running_between(first, last)
        rivals = [other for other in others if any(map(other.claims.may_write_to, folders))]
        for path, _, modified in saves:
            rivalled = any(other.ran_between(modified, modified) for other in rivals)
            if not (rivalled or self._ledger.removed_rival_ran_at(modified)):
                self._ledger.add(Save(path, modified, UNNAMED, None))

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
            if (each.step or 0) > reported and self._ever_named(each):
                reported = each.step or 0
        # Its next report was due by twice the last, unless that was only of its first step.
        return 2 * reported + 10 if reported > 1 else None

    def _ever_named(self, checkpoint: Checkpoint) -> bool:
        return any(attempt.claim(checkpoint.path, writes_there=True) for attempt in self._own)

    def _claim_to_save(self, checkpoint: Checkpoint) -> int:
        """Return how strongly the running attempt claims this very save of a checkpoint."""
        (path, _, modified), now = checkpoint, self._growth.look()
        seen = self._sightings.get(path)
        if seen is None or seen.modified != modified:
            before = (seen.when_seen or seen.when_earlier_seen) if seen else dict.fromkeys(now, 0)
            seen = _Sighting(modified, self._growth.sizes_at(modified), before)
        if seen.when_seen is None and is_whole(path):
            seen = seen._replace(when_seen=now)
        self._sightings[path] = seen
        return max(
            self._own[-1].claim_to_save(file, path, size, seen.when_earlier_seen[file])
            for file, size in seen.when_saved.items()
        )

    def _with_rivals(self, checkpoint: Checkpoint, ledger: CheckpointLedger) -> Save:
        """Return what a ledger knows of a save, with what the rivals' logs say of it by now."""
        path, _, modified = checkpoint
        save = ledger.saves.get(path)
        if save is None or save.modified != modified:
            unheard = ledger.removed_rival_ran_at(modified)
            save = Save(path, modified, UNNAMED, SAVED if unheard else None)
        claims = [save.rival_claim, *self._rival_claims(checkpoint)]
        return save._replace(rival_claim=max((c for c in claims if c is not None), default=None))

    def _folders_of(self, checkpoint: Checkpoint) -> list[str]:
        """List a checkpoint's path, and the folders above it as far as the output."""
        folders = [checkpoint.path, os.path.dirname(checkpoint.path)]
        while self._output and folders[-1].startswith(f"{self._output}/"):
            folders.append(os.path.dirname(folders[-1]))
        if checkpoint.path == self._output:
            folders.pop()
        return folders

    def _rival_claims(self, checkpoint: Checkpoint) -> Iterator[int]:
        """Yield the claim that each rival's log makes to a checkpoint."""
        folders = self._folders_of(checkpoint)
        for other in self._running_at(checkpoint.modified):
            writes_there = any(map(other.may_write_to, folders))
            if (claim := other.claim(checkpoint.path, writes_there=writes_there)) or writes_there:
                yield claim

    def _running_at(self, moment: float) -> Iterator[PathClaims]:
        """Yield the attempts of other jobs that ran at that time."""
        return (other.claims for other in self._running_between(moment, moment))

    def _running_between(self, start: float, end: float) -> Iterator[_OtherAttempt]:
        for key in timeline.attempts_since(self._deck, start):
            if key not in self._others:
                self._others[key] = self._other_attempt(*key)
            if (other := self._others[key]) and other.ran_between(start, end):
                yield other

    def _other_attempt(self, job: JobFolder, number: int) -> _OtherAttempt | None:
        if job == self._job or (record := job.read()) is None:
            return None
        other = _OtherAttempt(job, record, number)
        since = self._record.attempts[0].started_at - CLOCK_TICK  # as for the saves that are judged
        return other if other.ran_between(since, math.inf) else None


class _OtherAttempt:
    """Says when an attempt of another job ran, and which paths it names."""

    def __init__(self, job: JobFolder, record: Record, number: int) -> None:
        self.claims = PathClaims(job.attempt(number), record)
        # On a cluster, an attempt starts before its job's record says so.
        self._ended = next((a.ended_at for a in record.attempts if a.number == number), None)
        self.started = 0.0
        with suppress(OSError):
            self.started = os.path.getmtime(self.claims.folder.file("claim"))

    def ran_between(self, start: float, end: float) -> bool:
        if self._ended is None:
            with suppress(OSError):
                self._ended = os.path.getmtime(self.claims.folder.file("result"))
        return self.started <= end and (self._ended is None or start <= self._ended)


def before_deleting_logs(deck: DeckFolder, jobs_since: Callable[[float], Iterable[Record]]) -> None:
    """Tell each attempt that has saves yet to be judged when the jobs of those logs rivalled it.

    `jobs_since` gives those jobs, and may leave out any that had ended by a time.
    """
    for job, number in timeline.open_attempts(deck):
        ledger = CheckpointLedger(job.attempt(number))
        if ledger.is_complete or not (record := job.read()) or not (output := output_of(record)):
            continue
        watched = _OtherAttempt(job, record, number)
        for rival in jobs_since(watched.started):
            for attempt in rival.attempts if JobFolder(deck, rival.id) != job else ():
                started, ended = attempt.started_at, attempt.ended_at or time.time()
                if watched.ran_between(started, ended):
                    claims = PathClaims(JobFolder(deck, rival.id).attempt(attempt.number), rival)
                    if claims.may_write_in(output):
                        ledger.add_removed_rival(started, ended)


def _as_it_is(path: str) -> Checkpoint:
    return Checkpoint(path, step_in(os.path.basename(path)), saved_at(path))
