"""Tells whether a job has changed: by what it runs and reads, and never by what it runs on."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from gpudeck.backends.protocol.documents import load
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from gpudeck.engine.experiments.plan import PlannedDependency, digest
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.submission.intake import absolute

_DECISIVE = ("cwd", "env", "venv", "select")
# The options of each backend that name a file of further options.
_RECIPE_FILES = {"merge": ("config", "lambdas_path", "model_config"), "train": ("config",)}


def fingerprint(draft: Draft, folder: str, links: Iterable[PlannedDependency] = ()) -> str:
    """Return a digest of all that decides a job's result, which its `select` does not.

    After a colon comes the digest with `select`, by which a deck of 0.1.0 knows the job.
    """
    options = build(JobOptions, {key: draft.options.get(key) for key in _DECISIVE})
    cwd = absolute(options.cwd or ".", folder)
    links = list(links)
    given = (draft.backend or {}).items()
    backend = {key.replace("-", "_"): value for key, value in given if value is not None}
    for key in _RECIPE_FILES.get(draft.kind, ()) if draft.kind == "train" or not links else ():
        if isinstance(path := backend.get(key), str):
            with suppress(UserError):  # the backend's own check says what is wrong with it
                backend[key] = path, load(absolute(path, cwd))
    candidates = sorted((link.placeholder, sorted(link.keys)) for link in links if link.placeholder)
    return ":".join(
        digest(
            draft.kind,
            draft.command,
            backend,
            (cwd, options.variables(), options.venv, select),
            candidates,
        )
        for select in dict.fromkeys((None, options.select))
    )


def is_same_work(stored: str | None, fingerprint: str) -> bool:
    return (stored or "").partition(":")[0] in fingerprint.split(":")
