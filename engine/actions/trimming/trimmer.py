"""Lists which checkpoints of runs would go, and deletes those of such a list that still may."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from gpudeck.common.errors import UserError
from gpudeck.engine.actions.trimming.keeping import reasons_to_keep
from gpudeck.engine.actions.trimming.own_saves import OwnSaves
from gpudeck.engine.actions.trimming.users import NeededLater, Users
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.path_claims import output_of
from gpudeck.engine.lookup.job_ref import Refs
from gpudeck.engine.lookup.job_view import bare_row
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.model.disk import SavedCheckpoint, Trim
from gpudeck.engine.model.state import ENDED, STARTED, WAITING
from gpudeck.engine.probes.disk import size_of, walk
from gpudeck.engine.readers.files.folder_scan import scan_folder
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex
from gpudeck.engine.readers.summary.history import read_series
from gpudeck.engine.targets.job_source import FoundJob

_USERS_AGE = 1.0  # seconds for which a look at the unfinished jobs serves


class Trimmer:
    """Plans one trim, or carries one out."""

    def __init__(self, context: DeckContext, listing: Listing) -> None:
        self._warn, self._listing = context.warn, listing
        self._seen: tuple[float, Users] | None = None

    def plan(self, jobs: Sequence[Refs]) -> list[Trim]:
        found = self._listing.found(jobs) if jobs else iter(())
        trims = [self._plan(job) for job in found]
        for problem in self._listing.stale_sources():
            self._warn(problem)
        return trims

    def carry_out(self, plan: Iterable[Trim]) -> list[Trim]:
        """Judge each run again, and delete what both that and the plan let go."""
        trims = [plan] if isinstance(plan, Trim) or not isinstance(plan, Iterable) else list(plan)
        if not all(isinstance(trim, Trim) for trim in trims):
            raise UserError("trim takes what plan_trim returned, so that you can look at it first.")
        return [self._carry_out(trim) if trim.going else trim for trim in trims]

    def _carry_out(self, trim: Trim) -> Trim:
        try:
            now = self._plan(self._listing.find.one(trim.ref))
        except UserError as error:  # it was removed
            now = trim._replace(checkpoints=(), reason=str(error))
        present = {(each.path, each.modified): each.kept for each in now.checkpoints}

        def deleted(each: SavedCheckpoint) -> SavedCheckpoint:
            changed = now.reason or "changed since it was listed"
            if why := present.get((each.path, each.modified), changed) or _delete(each.path):
                self._warn(f"Kept {each.path}: {why}.")
            return each._replace(kept=why)

        done = (each if each.kept else deleted(each) for each in trim.checkpoints)
        return trim._replace(checkpoints=tuple(done))

    def _plan(self, job: FoundJob) -> Trim:
        row, output = bare_row(job), output_of(job.record)
        trim = Trim(row.ref, row.name, output)
        if reason := _left_alone(job, output):
            return trim._replace(reason=reason)
        assert output
        if user := self._users().of_run(job):
            return trim._replace(reason=f"{user} waits for it, and may use any checkpoint")
        return trim._replace(checkpoints=tuple(self._checkpoints(job, output)))

    def _checkpoints(self, job: FoundJob, output: str) -> Iterator[SavedCheckpoint]:
        record, folder, scan = job.record, JobFolder(job.deck, job.record.id), scan_folder(output)
        if not scan.checkpoints:
            return
        saves, index = OwnSaves(job, output), CheckpointIndex({}, lambda each: True, None)
        index.update(scan)
        doubts = {each: saves.doubt(each) for each in scan.checkpoints}
        own, count = [each for each in doubts if doubts[each] is None], len(record.attempts)
        if summary := folder.summary_before(count + 1, record.first_attempt):
            wanted = "epoch", summary.best and summary.best.metric
            series = read_series(folder.histories(count), wanted.__contains__)
            kept = reasons_to_keep(own, summary, series, index.is_whole)
        else:
            kept = {each.path: "which is best is unknown" for each in own}
        links = _linked_to(output) if own else {}
        kept = {os.path.realpath(path): why for path, why in kept.items()}
        for each in sorted(doubts, key=lambda each: (each.step or 0, each.modified, each.path)):
            real = os.path.realpath(each.path)
            why = doubts[each] or kept.get(real) or links.get(real) or saves.foreign_part(each)
            if not why and (user := self._users().of(each.path, output)):
                why = f"{user} may use it"
            why = why or self._needed.reason(real, job)
            yield SavedCheckpoint(each.path, size_of(each.path)[0], each.modified, why)

    @cached_property
    def _needed(self) -> NeededLater:
        return NeededLater(self._listing.found((), ENDED))

    def _users(self) -> Users:
        if self._seen is None or time.monotonic() > self._seen[0]:
            start = time.monotonic()
            users = Users(self._listing.found((), WAITING | STARTED, None, True, True))
            took = time.monotonic() - start  # a long queue is read less often
            self._seen = time.monotonic() + max(_USERS_AGE, 4 * took), users
        return self._seen[1]


def _left_alone(job: FoundJob, output: str | None) -> str | None:
    """Return why none of a job's checkpoints may go, if there is such a reason."""
    record = job.record
    if not job.managed or record.spec.submitter is None:
        return "gpudeck did not run it, and cannot tell what it saved"
    if job.host and record.spec.is_local:
        return f"it ran on {job.host}, so trim it there"
    if record.state not in ENDED:
        return f"it is {record.state}"
    if not record.attempts:
        return "it never ran"
    if output is None:
        return "it has no --output"
    return "its output is a link" if os.path.islink(output) else None


def _linked_to(output: str) -> dict[str, str]:
    """Return the paths that links in an output point at or into, such as those of `best`."""
    linked = {}
    for path, status in walk(output):
        if stat.S_ISLNK(status.st_mode):
            target, own = os.path.realpath(path), os.path.realpath(os.path.dirname(path))
            while not f"{own}/".startswith(f"{target.rstrip('/')}/"):
                linked[target] = f"{os.path.relpath(path, output)} links to it"
                target = os.path.dirname(target)
    return linked


def _delete(path: str) -> str | None:
    """Delete a file or a folder without following links, and return why that failed, if it did."""
    try:
        (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
    except OSError as error:
        return f"could not be deleted in full: {error.strerror or error}"
    return None
