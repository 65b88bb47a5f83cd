"""Reads the words by which users name jobs."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpudeck.common.options import text
from gpudeck.engine.jobs import api_values
from gpudeck.engine.model.job import Job, JobRow

_IDS = re.compile(r"(?:#?(.+):)?#?(\d{1,15})(?:-(\d{1,15}))?")
_TASK = re.compile(r"#?(.+):(\d{1,15})_(\d{1,15})")

Ref = int | str | Job | JobRow
Refs = Ref | Iterable[Ref]


class JobRef(NamedTuple):
    """Holds a name, a sweep or a glob; or an id or a range of them, perhaps of another source."""

    text: str
    source: str | None = None
    ids: tuple[int, int] | None = None  # the first and the last
    is_range: bool = False
    task: int | None = None  # of the array with that id

    @classmethod
    def parse(cls, ref: Ref) -> "JobRef":
        word = ref.ref if isinstance(ref, Job | JobRow) else str(ref)
        if task := _TASK.fullmatch(word):
            return cls(word, task[1], (int(task[2]),) * 2, task=int(task[3]))
        if not (found := _IDS.fullmatch(word)):
            return cls(word)
        first, last = sorted((int(found[2]), int(found[3] or found[2])))
        return cls(word, found[1], (first, last), is_range=bool(found[3]))

    @property
    def label(self) -> str:
        """What names its first job within its source."""
        assert self.ids
        return str(self.ids[0]) if self.task is None else f"{self.ids[0]}_{self.task}"

    def without_source(self) -> "JobRef":
        return JobRef.parse(self.text.rpartition(":")[2])


def flatten_refs(jobs: Iterable[object], depth: int = 0) -> list[Ref]:
    """Flatten the jobs that a program named, so that they can be read more than once."""
    refs: list[Ref] = []
    for job in jobs:
        if isinstance(job, Job | JobRow):
            refs.append(job)
        elif isinstance(job, Iterable) and not _is_one(job) and depth < 10:
            refs += flatten_refs(job, depth + 1)
        else:
            refs.append(api_values.parsed("job", text, job))
    return refs


def ids_written_out(jobs: Iterable[Refs]) -> set[int]:
    """Return the ids that the user typed, as against those that a range, name or query found."""
    refs = (JobRef.parse(job) for job in flatten_refs(jobs) if isinstance(job, str))
    return {ref.ids[0] for ref in refs if ref.ids and not (ref.source or ref.is_range)}


def _is_one(job: object) -> bool:
    whole = isinstance(job, str | bytes | bytearray | Mapping)
    return whole or getattr(job, "shape", None) == ()
