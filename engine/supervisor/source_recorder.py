"""Notes what an attempt runs with as it starts, and afterwards leaves out what it wrote itself."""

from __future__ import annotations

import os
import time
import zlib
from contextlib import suppress

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.snapshots.copies import looks_like_results
from gpudeck.engine.snapshots.source_search import SourceSearch
from gpudeck.engine.snapshots.sources import (
    LARGEST_READ,
    Role,
    RunSources,
    Source,
    digest_of,
    recipe_digest,
    script_digest,
)
from gpudeck.engine.supervisor.invocation import Invocation

_MOST_READ = 64 << 20


class SourceRecorder:
    """Writes one attempt's `sources`. Its calls read the job's disks, and so may block."""

    def __init__(self, deck: DeckFolder, record: Record, invocation: Invocation) -> None:
        self._deck, self._record, self._invocation = deck, record, invocation
        self._folder = AttemptFolder.latest(deck, record)
        self._files: dict[str, Source] = {}
        self._inputs: set[str] = set()
        self._looked_at = 0
        self._sources: RunSources | None = None

    def begin(self) -> None:
        spec, invocation = self._record.spec, self._invocation
        search = SourceSearch(
            invocation.cwd, spec.options.output, invocation.environment, self._copy_of
        )
        if invocation.backend is not None:
            search.add_options(invocation.backend)
        else:
            search.add_command(invocation.command[2:] if spec.shell else invocation.command)
            search.add_command([f"{entry}\n" for entry in spec.options.env])
        left = _MOST_READ
        for path, role in sorted(search.finish().items(), key=lambda item: item[1]):
            with suppress(OSError):
                source = self._as_it_runs(path, role, min(left, LARGEST_READ))
                self._files[search.links.get(path, path)] = source  # a link may be pointed anew
                left -= source.size if source.digest else 0
        self._inputs = {search.links.get(path, path) for path in search.inputs}
        self._looked_at = time.time_ns()
        self._sources = RunSources(search.root, parents=self._parents())
        self._save()

    def finish(self, *, resumed: bool) -> None:
        """Leave out the job's own files. `resumed` says that it went on from an earlier attempt."""
        started, frozen = self._record.attempt.started_at * 1e9, self._invocation.frozen
        written = {f"{frozen.root}/{name}" for name in frozen.outputs()} if frozen else set()
        for path, source in list(self._files.items()):
            with suppress(OSError):
                modified = os.stat(path).st_mtime_ns
                is_new = started <= source.modified <= self._looked_at  # the job was quicker
                is_made = modified != source.modified and path not in self._inputs
                if path in written or is_new or (is_made and _is_made(path)):
                    del self._files[path]
        before = JobFolder(self._deck, self._record.id).attempt(len(self._record.attempts) - 1)
        self._save(RunSources.load(before) if resumed else None)

    def _save(self, earlier: RunSources | None = None) -> None:
        if self._sources is None:
            return
        # By content alone, so that a moved project, or another work tree, has the same code.
        files = (each for each in self._files.values() if each.role in ("code", "batch script"))
        parts = sorted(str(each.digest) for each in files)
        if self._record.spec.backend is not None:
            parts.append(self._record.spec.kind)
        code = _short_digest(*parts) if parts else None
        if earlier and earlier.code and code and earlier.code != code:
            self._folder.say("It went on from an attempt that ran other code.")
            code = _short_digest(earlier.code, code)
        self._sources._replace(code=code, files=self._files).save(self._folder)

    def _as_it_runs(self, path: str, role: Role, largest: int) -> Source:
        script = self._record.spec.script
        if script and path == os.path.realpath(script.path):
            place = f"{self._folder.scratch}/slurm_script"
            return Source("batch script", os.path.getsize(place), 0, script_digest(place))
        status = os.stat(place := self._copy_of(path) or path)
        if role == "config" and self._is_recipe(path):
            return Source("recipe", status.st_size, status.st_mtime_ns, recipe_digest(path))
        digest = digest_of(place) if status.st_size <= largest else None
        return Source(role, status.st_size, status.st_mtime_ns, digest)

    def _is_recipe(self, path: str) -> bool:
        named = (self._invocation.backend or {}).get("config")
        return isinstance(named, str) and path == os.path.realpath(
            os.path.join(self._invocation.cwd, named)
        )

    def _copy_of(self, path: str) -> str | None:
        frozen = self._invocation.frozen
        if frozen and (path.endswith(".py") or path in frozen.scripts):
            return frozen.copy_of(path)
        return None

    def _parents(self) -> dict[str, int]:
        needs = (need for need in self._record.spec.needs if need.mode != "ended")
        stored = (JobFolder(self._deck, job).read() for need in needs for job in need.jobs)
        parents = (replay(self._deck, parent) for parent in stored if parent)
        return {str(each.id): len(each.attempts) for each in parents if each.state == "done"}


def _is_made(path: str) -> bool:
    """Say whether a file that changed while the job ran is more likely its work than an edit."""
    name = os.path.basename(path)
    if name.endswith((".py", ".sh", ".sbatch", ".slurm")):
        return False
    is_config = name.endswith((".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"))
    return not (is_config or "conf" in name) or looks_like_results(name)


def _short_digest(*parts: str) -> str:
    return f"{zlib.crc32(' '.join(parts).encode()):08x}"
