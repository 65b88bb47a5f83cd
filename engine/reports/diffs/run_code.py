"""Recovers the files that a run ran with: from its snapshot, from git, or unchanged from disk."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from gpudeck.common.errors import UserError
from gpudeck.common.files import open_regular
from gpudeck.common.secrets import MASK
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.job import Job
from gpudeck.engine.probes.git import root_of
from gpudeck.engine.reports.diffs.git_tree import GitTree
from gpudeck.engine.snapshots import copies
from gpudeck.engine.snapshots.sources import RunSources, Source, digest_of_blocks
from gpudeck.engine.targets.job_source import FoundJob

LARGEST = 512 << 10  # a larger file is not compared by lines


class RunCode:
    """Holds what is known of one run's files, by their paths from its project's root."""

    def __init__(self, found: FoundJob, job: Job, scratch: str) -> None:
        self.name, spec = found.name, found.record.spec
        folder = AttemptFolder.latest(found.deck, found.record)
        sources = RunSources.load(folder) if found.managed and job.started_at else None
        repository = spec.snapshot[0] if spec.snapshot else job.cwd and root_of(job.cwd)
        self._root = repository or (sources.root if sources else job.cwd or "/")
        self._snapshot = spec.snapshot[1] if spec.snapshot else None
        self.used = {
            self._named(path): Source(*fields[:4])
            for path, fields in (sources.files if sources else {}).items()
        }
        self.scripts: dict[str, bytes] = {}
        if spec.script and spec.submitter:
            with suppress(UserError, KeyError):
                text = ShellEnvironment.load(found.deck, spec.submitter).scripts[spec.script.path]
                self.scripts[self._named(os.path.realpath(spec.script.path))] = os.fsencode(text)
        state = (job.provenance or {}).get("git")
        state = state or (self._snapshot and copies.git_state(self._snapshot))
        self.tree: GitTree | None = None
        self.gap: str | None = None
        try:
            self.tree = GitTree(self._root, state, scratch) if state else None
        except LookupError as error:
            self.gap = f"Of {self.name}, only the files that it ran with are known: {error}."
        if self.tree and not self.tree.is_whole:
            self.gap = f"Not all of the uncommitted changes of {self.name} were recorded."
        if not (self.tree or self.used or self.scripts):
            self.gap = f"Nothing was recorded of the code of {self.name}."

    @property
    def is_known(self) -> bool:
        return bool(self.tree or self.used or self.scripts)

    def read(self, name: str) -> bytes | None:
        """Return a file as the run had it, or None if no copy of that version is left."""
        if name in self.scripts:
            return self.scripts[name]
        source = self.used.get(name)
        if source is None:
            return next(self._copies(name), None)
        if source.size > LARGEST:
            return None
        masked = None
        for text in (*filter(None, [_read(os.path.join(self._root, name))]), *self._copies(name)):
            if digest_of_blocks([text]) == source.digest:
                return text
            # Uncommitted changes are recorded without their secrets, and so have another digest.
            masked = text if self.tree and text == self.tree.read(name, LARGEST) else None
        return b"" if not source.size else masked if masked and MASK.encode() in masked else None

    def lacks(self, name: str, other: RunCode) -> bool:
        """Say whether this run surely did not have a file that git knew of in the other."""
        if not (self.tree and other.tree):
            return False
        here = name in self.used or name in self.tree.blobs
        seen = name in other.tree.blobs or name in other.tree.untracked
        return seen and not (here or name in self.tree.untracked | self.tree.unknown)

    def _copies(self, name: str) -> Iterator[bytes]:
        if self._snapshot and (text := _read(f"{self._snapshot}/files/{name}")) is not None:
            yield text
        if self.tree and (text := self.tree.read(name, LARGEST)) is not None:
            yield text

    def _named(self, path: str) -> str:
        return path.removeprefix(f"{self._root}/")


def _read(path: str) -> bytes | None:
    with suppress(OSError), open_regular(path) as file:
        text = file.read(LARGEST + 1)
        return text if len(text) <= LARGEST else None
    return None
