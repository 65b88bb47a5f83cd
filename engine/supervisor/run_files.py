"""Finds the metric files and best weights that an attempt writes, with or without an output.

A file that the job has open for writing is its own. Any other file is looked for beside those, and
where the command and its script point. It counts only if no other run may have written it.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from gpudeck.engine.jobs.checkpoint_owners import CheckpointOwners
from gpudeck.engine.jobs.path_claims import output_of
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes.open_files import files_being_written, scripts_running_in
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.readers.files.checkpoints import Checkpoint
from gpudeck.engine.readers.files.folder_scan import FolderScan, FoundFile, Scanner, scan_folder
from gpudeck.engine.readers.files.metric_files import kind_of, possible_kind_of
from gpudeck.engine.readers.files.named_paths import NamedPaths

_Found = TypeVar("_Found", FoundFile, Checkpoint)
_MOST_PROCESSES, _MOST_OPEN, _MOST_ENTRIES = 32, 100, 1000


class RunFiles:
    """Scans an attempt's output and the other places where it may write. Its calls may block."""

    def __init__(self, record: Record, owners: CheckpointOwners | None, since: float) -> None:
        self._output, self._owners = output_of(record), owners
        self._cwd = record.spec.options.cwd or "/"
        self._since = since
        self._searches = record.spec.backend is None  # a backend reports everything itself
        self._named: NamedPaths | None = None
        self._open: set[str] = set()
        self._at_the_start: dict[str, float] = {}  # when each file had last been written
        self._is_own: dict[str, tuple[float, bool]] = {}  # with the time of the judged write
        self._next_look = 0.0

    def begin(self, command: Sequence[str]) -> None:
        """Note what is there before the job has written anything."""
        if self._searches:
            self._named = NamedPaths(command, self._cwd)
            scan = self._search()
            found: list[FoundFile | Checkpoint] = [*scan.files, *scan.tables, *scan.named_best]
            self._at_the_start = {each.path: each.modified for each in found}

    def look(self, members: Sequence[Process]) -> None:
        """Note the files that the job has open, less often as it gets older."""
        if not self._searches or (now := time.time()) < self._next_look:
            return
        self._next_look = now + min(10, (now - self._since) / 30)
        for process in members[:_MOST_PROCESSES]:
            for path in files_being_written(process.pid):
                name = os.path.basename(path)
                is_wanted = kind_of(name) or possible_kind_of(name)
                if is_wanted and len(self._open) < _MOST_OPEN:
                    self._open.add(path)

    def scan(self) -> FolderScan:
        """List what the output holds, with what is the job's own elsewhere.

        Checkpoints to resume from come from the output alone.
        """
        inside = scan_folder(self._output) if self._output else FolderScan([], [])
        if not self._searches:
            return inside._replace(tables=())
        outside = self._search()
        return FolderScan(
            sorted([*inside.files, *self._own(outside.files, known=inside.files)]),
            inside.checkpoints,
            self._own([*inside.tables, *outside.tables]),
            [*inside.named_best, *self._own(outside.named_best, known=inside.named_best)],
            inside.entries + outside.entries,
        )

    def _search(self) -> FolderScan:
        scanner, places = Scanner(), dict(self._named.existing() if self._named else ())
        for path in self._open:
            places[path], folder = False, os.path.dirname(path)
            is_broad = folder.count("/") < 2 or f"{os.path.realpath(self._cwd)}/".startswith(
                f"{folder}/"
            )
            if not is_broad:
                places[folder] = True
        for path, is_folder in places.items():
            with suppress(OSError):
                if not self._is_in_output(path) and scanner.add(path, is_folder=is_folder):
                    scanner.add_folder(path, most=_MOST_ENTRIES, since=self._since)
        return scanner.scan()

    def _is_in_output(self, path: str) -> bool:
        return bool(self._output and f"{path}/".startswith(f"{self._output}/"))

    def _own(self, found: Sequence[_Found], known: Sequence[_Found] = ()) -> list[_Found]:
        """Return those that this attempt wrote, each once, though it be reached by a link too."""
        new = [each for each in found if each.modified >= self._since]
        seen = {os.path.realpath(each.path) for each in known} if new else set()
        own = []
        for each in new:
            if (real := os.path.realpath(each.path)) not in seen and self._wrote(each, real):
                own.append(each)
            seen.add(real)
        return own

    def _wrote(self, found: FoundFile | Checkpoint, real: str) -> bool:
        if real in self._open or self._owners is None:
            return True
        # Each save of weights is judged. A table stays the job's own once it has begun it.
        judged, is_own = self._is_own.get(real, (None, False))
        if judged != found.modified and not (is_own and isinstance(found, FoundFile)):
            is_own = self._owners.alone_may_have_written(
                found.path,
                found.modified,
                before=self._at_the_start.get(found.path),
                strangers_since=scripts_running_in(self._cwd),
            )
            self._is_own[real] = found.modified, is_own
        return is_own
