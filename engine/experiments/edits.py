"""Notices code and data that were edited after a job ran. That warns, and never runs it again."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache

from gpudeck.common.errors import UserError
from gpudeck.common.units import plural
from gpudeck.engine.experiments.plan import PlannedJob
from gpudeck.engine.experiments.resubmission import SubmitStep
from gpudeck.engine.probes import git

_CODE = (".py", ".sh", ".bash", ".cu", ".cpp", ".jl", ".R")
_DATA_OPTIONS = re.compile(r"(eval_)?dataset(_name)?|(train|validation)_file")


def edit_warning(steps: Sequence[SubmitStep]) -> str | None:
    """Return a warning if a job that will not run again has had its code or data edited."""
    outputs = {step.job.output for step in steps}

    @cache
    def newest(paths: tuple[str, ...]) -> tuple[float, str]:
        return max(map(_modified, paths), default=(0, ""))

    @cache
    def newest_near(folder: str) -> tuple[float, str]:
        return newest(tuple(path for path in _code_in(folder) if not _is_under(path, outputs)))

    stale: dict[str, str] = {}
    for job, action, _, earlier, _ in steps:
        if action != "keep" or earlier is None or not earlier.attempts:
            continue
        named = tuple(path for path in _named_files(job) if not _is_under(path, outputs))
        found = [newest(named)]
        if job.draft.kind == "run":
            found += map(newest_near, {os.path.dirname(path) for path in named} or {job.cwd})
        modified, path = max(found)
        if modified > (
            earlier.submitted_at if earlier.spec.snapshot else earlier.attempt.started_at
        ):
            stale[job.name] = path
    if not stale:
        return None
    name, path = next(iter(stale.items()))
    others = f" (and {plural(len(stale) - 1, 'more job')})" if len(stale) > 1 else ""
    return (
        f"{path} was edited after '{name}'{others} started. "
        "Edited code or data runs nothing again; --force does."
    )


def _named_files(job: PlannedJob) -> Iterator[str]:
    draft = job.draft
    if draft.backend is None:
        command = draft.command or ()
        words = re.split(r"""[\s;&|'"()]+""", command) if isinstance(command, str) else command
        yield from (os.path.join(job.cwd, word) for word in words if word.endswith(_CODE))
        return
    for key, value in draft.backend.items():
        if _DATA_OPTIONS.fullmatch(key.replace("-", "_")):
            for name in value if isinstance(value, list) else [value]:
                path = os.path.normpath(os.path.join(job.cwd, str(name)))
                yield from [path, *_listed(path)[:100]]


def _code_in(folder: str) -> list[str]:
    """List the code files of the folder's git work tree, or of the folder if it is in none."""
    paths = _listed(folder)
    if root := git.root_of(folder):
        with suppress(UserError):
            paths = [os.path.join(root, name) for name in git.files(root)]
    return [path for path in paths if path.endswith(_CODE)]


def _listed(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in sorted(os.listdir(folder))]
    except (OSError, ValueError):
        return []


def _modified(path: str) -> tuple[float, str]:
    return (os.path.getmtime(path), os.path.normpath(path)) if os.path.isfile(path) else (0, "")


def _is_under(path: str, folders: set[str]) -> bool:
    while path not in folders and (parent := os.path.dirname(path)) != path:
        path = parent
    return path in folders
