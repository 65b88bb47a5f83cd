"""Says which of a run's checkpoints is the newest whole one, and which holds a given step."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from itertools import chain

from gpudeck.engine.model.run import Best
from gpudeck.engine.readers.files.checkpoints import Checkpoint, is_whole
from gpudeck.engine.readers.files.folder_scan import FolderScan

_REMEMBERED = 16


class CheckpointIndex:
    """Knows the checkpoints that one job wrote. Those of other jobs count for nothing.

    `declared` maps the paths in the job's own events to their steps, oldest first. `wrote` says
    whether the job wrote a checkpoint that was found, and `earlier` is its last attempt's.
    """

    def __init__(
        self,
        declared: dict[str, int | None],
        wrote: Callable[[Checkpoint], bool],
        earlier: str | None,
    ) -> None:
        self._declared, self._wrote, self._earlier = declared, wrote, earlier
        self._found: list[Checkpoint] = []  # the newest first, whole or not, and anyone's
        self._named_best: Sequence[Checkpoint] = ()
        self._trainer_folders: set[str] = set()
        self._whole: dict[str, tuple[int, int]] = {}  # with its time and size when it was checked

    def update(self, scan: FolderScan) -> None:
        """Replace the checkpoints that were found with those of a new scan."""
        # Steps come first, as times do not survive a copy.
        self._found = sorted(
            scan.checkpoints, key=lambda each: (each.step or 0, each.modified), reverse=True
        )
        self._named_best = scan.named_best
        states = (found.path for found in scan.files if found.kind == "state")
        self._trainer_folders = {os.path.dirname(os.path.dirname(path)) for path in states}

    def newest(self) -> str | None:
        """Return the path of the job's newest whole checkpoint."""
        found = (each.path for each in self._found if self._is_ours(each))
        paths = chain(reversed(self._declared), found, filter(None, [self._earlier]))
        return next(filter(self.is_whole, paths), None)

    def is_saving(self, step: int | None) -> bool:
        """Return whether this attempt is writing a checkpoint.

        If it has gone on to a later step, it gave that one up.
        """
        newest = next(filter(self._wrote, self._found), None)
        if newest is None or self.is_whole(newest.path):
            return False
        return newest.step is None or (step or 0) <= newest.step

    def holding(self, best: Best) -> str | None:
        """Return the path of the best step's weights, which may have moved since it was named."""
        if best.step is None:
            return None
        for path, step in reversed(self._declared.items()):
            if step == best.step:
                return path
        if best.checkpoint:
            name = os.path.basename(best.checkpoint)
            named = [each for each in self._found if os.path.basename(each.path) == name]
            return max(named, key=self._is_ours).path if named else None
        for each in self._found:
            # Lightning logs a validation under the index of the step that it follows.
            offset = 1 if "step=" in os.path.basename(each.path) else 0
            if each.step == best.step + offset and self._is_ours(each):
                return each.path
        return None

    def named_best(self) -> list[Checkpoint]:
        """Return the whole weights that this attempt saved under a name such as `best.pth`."""
        return [each for each in self._named_best if self._wrote(each) and self.is_whole(each.path)]

    def is_whole(self, path: str) -> bool:
        """Return whether a checkpoint is whole, without reading an unchanged one again."""
        try:
            status = os.stat(path)
        except OSError:
            return False
        stamp = status.st_mtime_ns, status.st_size
        if self._whole.get(path) == stamp or (path in self._declared and os.path.isdir(path)):
            return True
        folder, name = os.path.split(path)
        by_trainer = name.startswith("checkpoint-") and folder in self._trainer_folders
        if whole := is_whole(path, needs_state=by_trainer):
            self._whole = {**dict(list(self._whole.items())[-_REMEMBERED:]), path: stamp}
        return whole

    def _is_ours(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.path == self._earlier or self._wrote(checkpoint)
