"""Chooses folders for runs, so that none saves over the result of another."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from gpudeck.engine.model.state import ENDED
from gpudeck.engine.store.queries import UNFINISHED
from gpudeck.engine.store.store import Store

_GGUF = ".gguf"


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
        others = ((n, _numbered(path, n)) for n in count(2))
        free = _numbered(output, next(n for n, p in others if not (p in owners or _has_files(p))))
        if not self._warned:
            self._warned = True
            self._warn(f"{output} is already #{owners[path]}'s, so this writes to {free}.")
        return free

    def fresh(self, output: str, folder: str = ".") -> str:
        """Return the output, or else the first like `output-2`, that nothing is in or will be."""
        wanted = os.path.abspath(os.path.join(folder, os.path.expanduser(output)))
        start = json.dumps(wanted.removesuffix(_GGUF))[:-1]
        where = f"{UNFINISHED} AND instr(record, ?)"
        jobs = self._store.read(lambda store: store.records(where, start))
        claimed = [f"{job.spec.options.output}/" for job in jobs]

        def is_free(path: str) -> bool:
            return not (os.path.lexists(path) or any(c.startswith(f"{path}/") for c in claimed))

        return _numbered(output, next(n for n in count(1) if is_free(_numbered(wanted, n))))


def _numbered(output: str, number: int) -> str:
    stem = output.removesuffix(_GGUF)
    return output if number == 1 else f"{stem}-{number}{output[len(stem) :]}"


def _has_files(output: str | None) -> bool:
    with suppress(OSError):
        return bool(output and (os.path.isfile(output) or os.listdir(output)))
    return False
