"""Keeps what an attempt read live, so that it can be compared with one of any other snapshot.

attempt-N/
  inputs          how the project differed from the snapshot, and which files were no input
  watched.jsonl   a link to the snapshot's list of files, which outlasts the snapshot
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.jobs.folder import AttemptFolder, read_json
from gpudeck.engine.model.run import from_fields
from gpudeck.engine.snapshots.copies import WatchedFile, watched_files

_PROSE = (".md", ".rst", ".tex", ".ipynb", ".gitignore")
_PAIRS_REMEMBERED = 16

_Versions = dict[str, tuple[str, str] | None]  # None for a file that only one snapshot has


class Inputs(NamedTuple):
    """Holds the state of the project's files at the start of one attempt."""

    snapshot: str
    changed: Mapping[str, str] = {}  # the version of each file that was not as at submit
    outputs: Sequence[str] = ()  # the files that it or a sibling writes
    ignored: Sequence[str] = ()  # frozen scripts, and files that changed while it ran
    live_source: Sequence[str] = ()  # the Python source that it read as a plain file
    all_source_live: bool = False
    listing: str = ""  # the folder that has the snapshot's list of files; not stored

    def save(self, folder: AttemptFolder) -> None:
        source, kept = f"{self.snapshot}/watched.jsonl", folder.file("watched.jsonl")
        with suppress(OSError):  # a snapshot of 0.1.0 has no list
            try:
                os.link(source, kept)
            except OSError:
                shutil.copyfile(source, kept)
        with suppress(OSError):
            folder.write("inputs", self._asdict())

    @classmethod
    def load(cls, folder: AttemptFolder, snapshot: str) -> Inputs | None:
        """Return an ended attempt's inputs, if they are known."""
        inputs: Inputs | None = from_fields(cls, read_json(folder.file("inputs")))
        if inputs is None and not os.path.isdir(folder.scratch):
            inputs = cls(snapshot)  # 0.1.0 ran it, and gave it every file as at submit
        has_list = os.path.exists(folder.file("watched.jsonl"))
        return inputs and inputs._replace(listing=folder.path if has_list else inputs.snapshot)

    def may_have_read(self, name: str) -> bool:
        if name.endswith(_PROSE) or name in self.outputs or name in self.ignored:
            return False
        return not name.endswith(".py") or self.all_source_live or name in self.live_source


class InputComparer:
    """Compares attempts, and reads the lists of a pair of snapshots only once."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[str, str], _Versions] = {}

    def differing(self, ours: Inputs, theirs: Inputs) -> list[str]:
        """List the files that one attempt may have read, and that were otherwise for the other."""
        at_submit = self._between_snapshots(ours, theirs)
        return [
            name
            for name in {*at_submit, *ours.changed, *theirs.changed}
            if (pair := at_submit.get(name, ("", "")))
            and ours.changed.get(name, pair[0]) != theirs.changed.get(name, pair[1])
            and ours.may_have_read(name)
            and name not in theirs.outputs
        ]

    def _between_snapshots(self, ours: Inputs, theirs: Inputs) -> _Versions:
        if ours.snapshot == theirs.snapshot:
            return {}
        if (key := (ours.snapshot, theirs.snapshot)) not in self._pairs:
            if len(self._pairs) >= _PAIRS_REMEMBERED:
                self._pairs.clear()
            self._pairs[key] = _differing_versions(ours.listing, theirs.listing)
        return self._pairs[key]


def _differing_versions(ours: str, theirs: str) -> _Versions:
    others = {file.name: file for file in watched_files(theirs)}
    found: _Versions = {}
    for file in watched_files(ours):
        if (other := others.pop(file.name, None)) is None:
            found[file.name] = None
        elif not _is_same(file, other):
            found[file.name] = _version(file), _version(other)
    return found | dict.fromkeys(others)


def _is_same(one: WatchedFile, other: WatchedFile) -> bool:
    if one.digest and other.digest:
        return one.digest == other.digest
    return (one.size, one.modified) == (other.size, other.modified)


def _version(file: WatchedFile) -> str:
    return file.digest or f"{file.size}@{file.modified}"
