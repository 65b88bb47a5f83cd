"""Keeps a running attempt's frozen code outside the state folder too, as that may be deleted."""

from __future__ import annotations

import os
import shutil
import threading
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.shell_environment import HOOK_FOLDER

_SNAPSHOT_FILES = ("watched.jsonl", "uncopied", "git.json")
_HOOK_FILES = ("_gpudeck_snapshot.py", "sitecustomize.py")  # in this order, as one loads the other
_TIME_TO_STOP = 1.0


class _Discarded(Exception):
    """Ends a copy that is no longer needed."""


class SpareCopy:
    """Holds a copy of one attempt's hook and snapshot, in the deck's folder under /tmp."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.hook, self.files = f"{folder}/{HOOK_FOLDER}", f"{folder}/files"
        self._thread: threading.Thread | None = None
        self._discarded = False

    @classmethod
    def of(cls, deck: DeckFolder, record: Record) -> SpareCopy | None:
        """Return the latest attempt's spare, if it has a snapshot and runs on one node."""
        if record.spec.snapshot and record.spec.options.nodes == 1:
            with suppress(OSError, UserError):
                return cls(deck.runtime(f"spare-{record.attempt.token}"))
        return None

    def fill(self, hook: str, snapshot: str) -> None:
        """Make the copy in a thread, so that the job need not wait for it."""

        def copy_all() -> None:
            with suppress(OSError, _Discarded):
                os.makedirs(self.hook, 0o700)
                for name in _HOOK_FILES:
                    self._copy(f"{hook}/{name}", f"{self.hook}/{name}")
                for name in _SNAPSHOT_FILES:
                    with suppress(FileNotFoundError):  # a snapshot of 0.1.0 lacks some
                        self._copy(f"{snapshot}/{name}", f"{self._folder}/{name}")
                with suppress(FileNotFoundError):  # from now on, the hook adds to both
                    shutil.copytree(f"{hook}/written", f"{self.hook}/written", dirs_exist_ok=True)
                partial, ignored = f"{self.files}.partial", shutil.ignore_patterns("__pycache__")
                shutil.copytree(f"{snapshot}/files", partial, False, ignored, self._copy)
                os.rename(partial, self.files)

        with suppress(RuntimeError):  # at the process limit, the job goes without
            thread = threading.Thread(target=copy_all, daemon=True)
            thread.start()
            self._thread = thread

    def discard(self) -> None:
        self._discarded = True
        if self._thread:
            self._thread.join(_TIME_TO_STOP)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _copy(self, source: str, target: str) -> None:
        if self._discarded:
            raise _Discarded
        shutil.copy2(source, target)
