"""Chooses folders for runs, so that none saves over the result of another."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from gpudeck.engine.model.state import ENDED
from gpudeck.engine.store.store import Store


class UnusedOutputs:
    """Finds, for a folder that a job of the deck has or will have filled, another beside it."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store, self._warn, self._warned = store, warn, False

    def beside(self, output: str, name: str, folder: str = ".") -> str:
        """Return the output, or else the first free one of `output-2`, `output-3` and so on.

        `name` is that of the jobs that may have it, and `folder` is where a relative path starts.
        """
        names = name, os.path.basename(output)
        jobs = self._store.read(lambda store: store.records("name IN (?, ?)", *names))
        # A run that failed keeps no claim, so that the same command can go on from its checkpoints.
        owners = {
            job.spec.options.output: job.id
            for job in jobs
            if job.state not in ENDED
            or (job.state in ("done", "pruned") and _has_files(job.spec.options.output))
        }
        path = os.path.abspath(os.path.join(folder, os.path.expanduser(output)))
        if path not in owners:
            return output
        free = next(
            n for n in count(2) if not (f"{path}-{n}" in owners or _has_files(f"{path}-{n}"))
        )
        if not self._warned:
            self._warned = True
            self._warn(f"{output} is already #{owners[path]}'s, so this writes to {output}-{free}.")
        return f"{output}-{free}"


def _has_files(folder: str | None) -> bool:
    with suppress(OSError):
        return bool(folder and os.listdir(folder))
    return False
