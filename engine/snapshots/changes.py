"""Records which of a project's files were not as at submit, and tells the user of them."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.snapshots.copies import (
    Watched,
    digest_of,
    looks_like_results,
    watched_files,
)
from gpudeck.engine.snapshots.frozen_code import FrozenCode

_BEFORE_THE_START = 5000  # files; the rest are looked at when the job has ended
_MOST_RECORDED = 1000
_PROSE = (".md", ".rst", ".tex", ".ipynb", ".gitignore")
_TABLES = (".csv", ".tsv", ".jsonl", ".txt", ".log", ".db", ".sqlite")
_GONE = "gone"


class Changes:
    """Compares the project with the snapshot, before one attempt starts and after it ends.

    The first point of a sweep to succeed leaves what it found in the snapshot, where the others
    compare it with their own.
    """

    def __init__(self, record: Record, folder: AttemptFolder, frozen: FrozenCode) -> None:
        self._record, self._folder, self._frozen = record, folder, frozen
        sweep = zlib.crc32(os.fsencode(f"{record.spec.options.group}/{record.spec.sweep}"))
        self._first = f"{frozen.snapshot}/first-{sweep:08x}.json"
        self._before = self._versions(islice(watched_files(frozen.snapshot), _BEFORE_THE_START))
        self._during: list[str] | None = None  # known once the attempt has ended
        self._said: set[str] = set()

    def inspect(self, processes: Sequence[Process]) -> bool:
        """Look for running Pythons that lack the hook, and say whether there are new ones."""
        known = len(self._frozen.unhooked)
        self._frozen.inspect(processes)
        return len(self._frozen.unhooked) > known

    def finish(self, succeeded: bool) -> None:
        """Look at every file again."""
        started, self._during = self._record.attempt.started_at * 1e9, []
        for index, file in enumerate(watched_files(self._frozen.snapshot)):
            version = self._version(file)
            if version and index >= _BEFORE_THE_START and self._modified(file) < started:
                self._before[file.name] = version
            elif version != self._before.get(file.name):
                self._during.append(file.name)
        if succeeded and self._record.spec.sweep and not os.path.exists(self._first):
            own = f"{self._first}.{self._record.id}"
            with suppress(OSError):
                with open(own, "w") as written:
                    json.dump({"job": self._record.id, "files": self._live(self._before)}, written)
                with suppress(FileExistsError):
                    os.link(own, self._first)
                os.unlink(own)

    def mark(self) -> str | None:
        """Return the words that set this run apart in a list, if anything does."""
        first = read_json(self._first) if self._record.spec.sweep else None
        if first:
            ours, theirs = self._live(self._before), first["files"]
            differing = (name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
            if names := sorted(filter(self._may_be_read, differing)):
                other = (
                    "its first attempt" if first["job"] == self._record.id else f"#{first['job']}"
                )
                return f"ran with another {_listed(names, 2)} than {other}"
        if self._frozen.unhooked and any(name.endswith(".py") for name in self._before):
            return "ran the live code, which was edited after it was queued"
        return None

    def tell(self) -> None:
        """Add to the log what it does not say yet."""
        live, during = self._live(self._before), self._during or []
        frozen = [name for name in (*self._before, *during) if self._is_frozen(name)]
        notes = [
            *(
                f"`{line}` cannot load the snapshot, so its code is live."
                for line in self._frozen.unhooked
            ),
            frozen
            and f"Edited since submit, and run as it was: {_listed(frozen)}. "
            "`gpudeck retry --fresh` takes the present code.",
            live and f"Changed since submit, and read as it is now: {_listed(live)}.",
            (names := [name for name in during if not self._is_frozen(name)])
            and f"Changed while the job ran: {_listed(names)}.",
        ]
        for note in notes:
            if isinstance(note, str) and note not in self._said:
                self._said.add(note)
                self._folder.say(note)

    def to_json(self) -> dict[str, Any]:
        lists = {
            "edited_but_frozen": filter(self._is_frozen, self._before),
            "changed_since_submit": self._live(self._before),
            "changed_while_running": self._during or (),
            "live_commands": self._frozen.unhooked,
        }
        return {key: sorted(names)[:_MOST_RECORDED] or None for key, names in lists.items()}

    def _is_frozen(self, name: str) -> bool:
        path = f"{self._frozen.root}/{name}"
        if path in self._frozen.scripts:
            return True
        if self._frozen.was_written(name):
            return False
        if self._frozen.unhooked or (copy := self._frozen.copy_of(path)) is None:
            return False
        with open(copy, "rb") as file:
            first = file.readline(200)
        return name.endswith(".py") or (first.startswith(b"#!") and b"python" in first)

    def _live(self, versions: dict[str, str]) -> dict[str, str]:
        return {name: version for name, version in versions.items() if not self._is_frozen(name)}

    def _may_be_read(self, name: str) -> bool:
        """Leave out prose, and a table of results to which this point has added as the rest do."""
        table = name.endswith(_TABLES) or (looks_like_results(name) and name.endswith(".json"))
        added = table and (self._during is None or name in self._during)
        return not (name.endswith(_PROSE) or added or self._frozen.was_written(name))

    def _versions(self, files: Iterable[Watched]) -> dict[str, str]:
        return {file.name: version for file in files if (version := self._version(file))}

    def _version(self, file: Watched) -> str | None:
        """Return what tells this content from any other, or None if it is as at submit."""
        try:
            status = os.stat(path := f"{self._frozen.root}/{file.name}")
            if (status.st_size, status.st_mtime_ns) == (file.size, file.modified):
                return None
            if file.digest is None or status.st_size > max(file.size * 2, 16 << 20):
                return f"{status.st_size}@{status.st_mtime_ns}"
            return digest if (digest := digest_of(path)) != file.digest else None
        except OSError:
            return _GONE

    def _modified(self, file: Watched) -> int:
        with suppress(OSError):
            return os.stat(f"{self._frozen.root}/{file.name}").st_mtime_ns
        return 0


def _listed(names: Iterable[str], most: int = 10) -> str:
    ordered: Sequence[str] = sorted(set(names))
    more = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more
