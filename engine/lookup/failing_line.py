"""Finds the line of the user's own code at which a job failed, in the file as it is now."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress

from gpudeck.common.errors import UserError
from gpudeck.common.files import open_regular
from gpudeck.engine.jobs import stack_files
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.lookup.job_ref import Ref
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.listing import Listing
from gpudeck.engine.model.failure import SourceLine
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.stack import Frame, Stack, grouped
from gpudeck.engine.probes.git import root_of
from gpudeck.engine.readers.failures.tracebacks import Place, blamed_places
from gpudeck.engine.snapshots.sources import RunSources
from gpudeck.engine.targets.job_source import FoundJob

_AROUND = 256 << 10  # bytes of the log, on each side of the evidence
_LARGEST_FILE = 8 << 20
_NOT_THE_CODE = ("time_limit", "preempted")
_PACKAGE = os.path.realpath(f"{__file__}/../../..")
_OURS = tuple(f"{_PACKAGE}/{folder}/" for folder in ("backends", "common", "console", "engine"))
_HOOK = re.compile(r"/(_gpudeck_\w+|sitecustomize)\.py$")


def failing_line(listing: Listing, ref: Ref) -> SourceLine:
    """Return the innermost line of the user's code in a job's failure, or say why there is none."""
    found = listing.find.one(ref)
    job = job_view(found, "close")
    if job.state != "failed":
        raise UserError(f"{found.name} is {job.state}, so it has no failing line.")
    if job.diagnosis and job.diagnosis.cause in _NOT_THE_CODE:
        raise UserError(f"No line of {found.name} is at fault: {job.diagnosis.words}.")
    files = _Files(found)
    places = [*_stalled_at(found), *_logged(listing, job)]
    own = [(path, place) for place in places if (path := files.real(place.file))]
    if not own:
        why = "names no line of a file of yours" if places else "names no line of code"
        raise UserError(f"The error of {found.name} {why}. Its log may tell more.")
    # A library may be installed from a checkout, and then lies outside the project.
    path, place = min(own, key=lambda each: not each[0].startswith(f"{files.project}/"))
    return SourceLine(path, _moved(path, place.line, files.frozen_text(path, place) or place.text))


def _stalled_at(found: FoundJob) -> Iterator[Place]:
    folder = AttemptFolder.latest(found.deck, found.record)
    stacks = stack_files.read_stacks(folder, stack_files.AT_STALL) if found.managed else None
    for group in grouped(stacks or ()):
        yield from (Place(frame.file, frame.line) for frame in group.stacks[0].frames)


def _logged(listing: Listing, job: Job) -> list[Place]:
    if (log := listing.log(job.ref, None)) is None:
        return []
    if not log.exists():
        raise UserError(f"The log of #{job.ref} is gone.")
    with closing(log):
        log.refresh()
        offset = job.diagnosis.offset if job.diagnosis else None
        middle = log.size if offset is None else min(offset, log.size)
        start = max(0, middle - _AROUND)
        return blamed_places(log.read(start, min(log.size, middle + _AROUND)), start, job.diagnosis)


class _Files:
    """Leads from the names in a job's log to the user's files, past any copy that it ran."""

    def __init__(self, found: FoundJob) -> None:
        self._spec = found.record.spec
        self._cwd = self._spec.options.cwd or "/"
        self._attempt = AttemptFolder.latest(found.deck, found.record)
        self.project = root_of(self._cwd) or os.path.realpath(self._cwd)

    def real(self, name: str) -> str | None:
        """Return the user's file of this name, or None if it is a library's or is gone."""
        spec, path = self._spec, os.path.realpath(os.path.join(self._cwd, name))
        if os.path.basename(name) == "slurm_script":
            script = spec.script.path if spec.script else "".join(spec.command[:1])
            path = os.path.realpath(os.path.join(self._cwd, script))
        elif spec.snapshot and path.startswith(copies := f"{os.path.realpath(spec.snapshot[1])}/"):
            path = f"{spec.snapshot[0]}/{path.removeprefix(f'{copies}files/')}"
        elif path.startswith(f"{os.path.realpath(self._attempt.scratch)}/"):
            path = self._ran_with(os.path.basename(path))
        elif not os.path.isabs(name) and not os.path.isfile(path):  # the job changed its folder
            path = self._ran_with(os.path.normpath(name))
        is_library = not Stack(0, frames=(Frame(path, 0, ""),)).own_frames
        if is_library or path.startswith(_OURS) or _HOOK.search(path):
            return None
        return path if _is_text(path) else None

    def frozen_text(self, path: str, place: Place) -> str:
        """Return a line as the job's snapshot has it, or "" if that has no copy."""
        if not self._spec.snapshot:
            return ""
        root, snapshot = self._spec.snapshot
        lines = _lines_of(f"{snapshot}/files{path.removeprefix(root)}")
        return "".join(lines[place.line - 1 : place.line])

    def _ran_with(self, ending: str) -> str:
        """Return the one file of the attempt's sources whose path ends like this, or ""."""
        sources = RunSources.load(self._attempt)
        paths = [path for path in (sources.files if sources else ()) if path.endswith(f"/{ending}")]
        return paths[0] if len(paths) == 1 else ""


def _moved(path: str, number: int, text: str) -> int:
    """Return where a line is now, as the file may have been edited since the job ran."""
    lines = _lines_of(path)
    same = [at for at, line in enumerate(lines, 1) if text and line == text]
    return min(same, key=lambda at: abs(at - number), default=max(1, min(number, len(lines))))


def _lines_of(path: str) -> list[str]:
    with suppress(OSError), open_regular(path) as file:
        lines = file.read(_LARGEST_FILE).splitlines()
        return [line.decode(errors="replace").strip() for line in lines]
    return []


def _is_text(path: str) -> bool:
    """Say no to a missing file, and to a shell that names itself for the lines of its `-c`."""
    with suppress(OSError), open_regular(path) as file:
        return b"\0" not in file.read(1024)
    return False
