"""Records which of a project's files were not as at submit, and tells the user of them."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.probes import programs
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.snapshots.copies import (
    INPUTS,
    WatchedFile,
    looks_like_results,
    watched_files,
)
from gpudeck.engine.snapshots.frozen_code import FrozenCode, HookNote
from gpudeck.engine.snapshots.inputs import Inputs
from gpudeck.engine.snapshots.live_copies import LiveCopies
from gpudeck.engine.snapshots.sources import digest_of

_BEFORE_THE_START = 5000  # files; the rest are looked at when the job has ended
_MOST_RECORDED = 1000
_TABLES = (".csv", ".tsv", ".jsonl", ".txt", ".log", ".db", ".sqlite")
_GONE = "gone"


class ChangeTracker:
    """Compares the project with the snapshot, before one attempt starts and after it ends."""

    def __init__(self, record: Record, folder: AttemptFolder, frozen: FrozenCode) -> None:
        self._record, self._folder, self._frozen = record, folder, frozen
        sweep = zlib.crc32(os.fsencode(f"{record.spec.options.group}/{record.spec.sweep}"))
        if record.spec.sweep:
            frozen.share_outputs(f"{frozen.snapshot}/outputs-{sweep:08x}")
        files = islice(watched_files(frozen.snapshot), _BEFORE_THE_START)
        self._before = {file.name: version for file in files if (version := self._version(file))}
        self._changed_at = {name: self._changed(name) for name in self._before}
        self._notes: set[HookNote] = set()
        self._read_live: set[str] = set()  # source that was read as a plain file
        self._copied: set[str] = set()  # edited source of which the job ran a copy
        self._during: list[str] | None = None  # known once the attempt has ended
        self._copies = LiveCopies(frozen)
        self._said: set[str] = set()
        self._said_frozen: set[str] = set()

    def inspect(self, processes: Sequence[Process]) -> bool:
        """Look for Pythons that run the live code or a copy of it, and say whether any is new."""
        known = len(self._frozen.unhooked) + len(self._copied)
        self._frozen.inspect(processes)
        if self._before:
            self._copied |= self._copies.find(self._frozen.notes(), self._before)
        return len(self._frozen.unhooked) + len(self._copied) > known

    def finish(self) -> None:
        """Look at every file again, and at what the hook noted."""
        self._notes = self._frozen.notes()
        self._read_live = self._noted("read")
        started, self._during = self._record.attempt.started_at * 1e9, []
        for index, file in enumerate(watched_files(self._frozen.snapshot)):
            version = self._version(file)
            if version and index >= _BEFORE_THE_START and self._changed(file.name) < started:
                self._before[file.name] = version
                self._changed_at[file.name] = self._changed(file.name)
            elif version != self._before.get(file.name):
                self._during.append(file.name)
        self._copied |= self._copies.find(self._notes, [*self._before, *self._during])
        if self._record.spec.sweep:
            self._inputs().save(self._folder)

    def mark(self) -> str | None:
        """Return the words that set this run apart in a list, whatever its siblings ran with."""
        if stale := self._perhaps_stale():
            return f"ran {listed(stale, 2)} as queued, though it changed while the job ran"
        if self._copied:
            return f"ran a copy of {listed(self._copied, 2)} as edited after it was queued"
        if unsure := self._unsure():
            return f"may have run with another {listed(unsure, 2)}, which changed while it ran"
        if self._frozen.unhooked and any(name.endswith(".py") for name in self._before):
            return "ran the live code, which was edited after it was queued"
        return None

    def tell(self) -> None:
        """Write to the job's log the changes that it does not mention yet."""
        live, during = self._live(self._before), self._during or []
        frozen = [name for name in (*self._before, *during) if self._is_frozen(name)]
        frozen = [name for name in frozen if name not in self._said_frozen]
        self._said_frozen.update(frozen)
        notes = [
            *(
                f"`{line}` cannot load the snapshot, so its code is live."
                for line in self._frozen.unhooked
            ),
            frozen
            and f"Edited since submit: {listed(frozen)}. What is imported or run from there is "
            "as it was queued, and `gpudeck retry` takes the present code.",
            self._copied
            and f"Copied as it is now, and run from that copy: {listed(self._copied)}.",
            (names := self._noted("unlisted"))
            and f"Added since submit, and left out of its package's listing: {listed(names)}.",
            (names := self._perhaps_stale())
            and f"Changed while the job ran, and then loaded as it was queued: {listed(names)}. "
            "If the job itself writes that, queue it with --no-snapshot.",
            live and f"Changed since submit, and read as it is now: {listed(live)}.",
            (names := {name for name in during if not self._is_frozen(name)})
            and f"Changed while the job ran: {listed(names)}.",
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

    def _noted(self, kind: str) -> set[str]:
        return {note.name for note in self._notes if note.kind == kind}

    def _perhaps_stale(self) -> set[str]:
        """Return the source that was loaded frozen after a change that may be the job's own."""
        if _is_only_python(self._record.spec.command) and not self._noted("started"):
            return set()  # the hook sees all that such a job writes
        return {
            note.name
            for note in self._notes
            if note.kind == "replaced" and note.stamp != self._changed_at.get(note.name)
        }

    def _is_frozen(self, name: str) -> bool:
        path = f"{self._frozen.root}/{name}"
        if path in self._frozen.scripts:
            return True
        if self._frozen.unhooked or self._frozen.was_written(name):
            return False
        if name in self._read_live or name in self._copied:
            return False
        if (copy := self._frozen.copy_of(path)) is None:
            return False
        with open(copy, "rb") as file:
            first = file.readline(200)
        if name.endswith(".py") or name in self._noted("replaced"):
            return True
        return first.startswith(b"#!") and b"python" in first

    def _live(self, versions: dict[str, str]) -> dict[str, str]:
        return {name: version for name, version in versions.items() if not self._is_frozen(name)}

    def _added_to(self) -> set[str]:
        """Return the files that changed while it ran, and look like a place for results."""
        return {
            name
            for name in self._during or ()
            if name.endswith(_TABLES) or (looks_like_results(name) and name.endswith(".json"))
        }

    def _unsure(self) -> list[str]:
        """List the configs that changed while a point ran, by no point's doing."""
        if not (self._record.spec.sweep and self._during):
            return []
        changed = set(self._during) - self._frozen.outputs() - self._added_to()
        configs = (name for name in changed if name.endswith(INPUTS) or name in self._read_live)
        return [name for name in configs if not self._is_frozen(name)]

    def _inputs(self) -> Inputs:
        frozen = self._frozen
        scripts = (os.path.relpath(path, frozen.root) for path in frozen.scripts)
        edited = (name for name in self._before if not name.endswith(".py"))
        return Inputs(
            frozen.snapshot,
            changed=self._before,
            outputs=sorted(frozen.outputs()),
            ignored=[
                *scripts,
                *filter(self._is_frozen, edited),
                *self._added_to(),
                *self._unsure(),
            ],
            live_source=sorted(self._read_live),
            all_source_live=bool(frozen.unhooked),
        )

    def _version(self, file: WatchedFile) -> str | None:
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

    def _changed(self, name: str) -> int:
        """Return when a file last changed, by a time that `mv` and `cp -p` do not keep."""
        with suppress(OSError):
            return os.stat(f"{self._frozen.root}/{name}").st_ctime_ns
        return 0


def _is_only_python(command: Sequence[str]) -> bool:
    if (call := programs.shell_call(command)) and call.inline:
        text = command[call.position].strip()
        command = () if re.search(r"[;&|>`\n]|\$\(", text) else text.split()
    return programs.is_python(program := programs.program(command)) or program == "torchrun"


def listed(names: Iterable[str], most: int = 10) -> str:
    """Write the first few names in order, and count the rest."""
    ordered: Sequence[str] = sorted(set(names))
    more = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more
