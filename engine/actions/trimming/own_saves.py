"""Says whether a checkpoint is, whole and unchanged, one that an ended run saved itself."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from functools import cache

from gpudeck.engine.jobs.checkpoint_owners import CheckpointOwners
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.probes.disk import walk
from gpudeck.engine.readers.files.checkpoints import Checkpoint
from gpudeck.engine.targets.job_source import FoundJob

_CLOCK_SKEW = 60.0


class OwnSaves:
    """Tells one run's own saves from all else in its output."""

    def __init__(self, job: FoundJob, output: str) -> None:
        self._output, self._real_output = output, os.path.realpath(output)
        self._saver = cache(CheckpointOwners(job.deck, job.record).saver)
        self._folder = JobFolder(job.deck, job.record.id)

    def doubt(self, checkpoint: Checkpoint) -> str | None:
        """Return why a checkpoint may not be the run's own, or None if it surely is."""
        inside = checkpoint.path.removeprefix(self._output)
        if os.path.realpath(checkpoint.path) != self._real_output + inside:
            return "a link"
        return None if self._saver(checkpoint) else "not surely saved by this run"

    def foreign_part(self, checkpoint: Checkpoint) -> str | None:
        """Return what else would go with one of the run's own checkpoints, if anything."""
        attempt = self._saver(checkpoint)
        assert attempt
        # The result's time is by a file system's clock, as the checkpoint's are.
        result = self._folder.attempt(attempt.number).file("result")
        ended = (attempt.ended_at or 0) + _CLOCK_SKEW  # in case the deck was copied since
        with suppress(OSError):
            ended = min(ended, os.path.getmtime(result))
        device, errors = os.stat(os.path.dirname(checkpoint.path)).st_dev, list[OSError]()
        for path, status in walk(checkpoint.path, errors.append):
            is_folder = stat.S_ISDIR(status.st_mode)
            if is_folder and status.st_dev != device:
                return f"{os.path.basename(path)} is on another disk"
            # A folder's time shows a file that was moved in, and has kept an old time of its own.
            if status.st_mtime > ended:
                return "changed after the run ended"
        return "cannot be read in full" if errors else None
