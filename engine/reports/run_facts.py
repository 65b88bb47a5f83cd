"""Keeps what a report's rows lack, and what averaging and plotting need, of each run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError, suggest
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.seeds import seed_parameter
from gpudeck.engine.targets.job_source import FoundJob

_INTERPRETER = re.compile(r"python[\d.]*|(ba|da|z)?sh|-u")
# How Hydra starts a run, and where it writes. Our launcher gives each point some of its own.
_HYDRA_SETUP = re.compile(
    r"hydra[./](launcher|sweeper|callbacks|mode|run|sweep|output_subdir|verbose|\w+_logging)\b"
)
# Where a shell string keeps its log.
_LOGGING = re.compile(r"\s(?:[12&]?>>?\s*&?|\|&?\s*tee\s+(?:-a\s+)?)[^\s;&|'\"]+")


class RunFacts(NamedTuple):
    """Tells what a run ran, and with which seed."""

    seed_name: str | None
    seed: Any
    swept: tuple[str, ...]  # the keys of its sweep, if it is a command in one
    sweep: str | None
    command: str  # the words that are no parameters, such as the script
    started_at: float
    found: FoundJob | None  # kept only for a plot, which reads its history


class SeenRuns(dict[str, RunFacts]):
    """Holds the facts of each run that a report has read, by its `ref`."""

    def __init__(self, over: str | None, *, for_plot: bool = False) -> None:
        super().__init__()
        self.over, self._for_plot = over, for_plot
        self._names: dict[str, None] = {}

    def add(self, found: FoundJob, job: Job) -> None:
        name = self.over and seed_parameter(self.over, job.params)
        self._names.update(dict.fromkeys(job.params))
        spec = found.record.spec
        self[job.ref] = RunFacts(
            name,
            job.params[name] if name else None,
            tuple(spec.params) if job.sweep and spec.backend is None else (),
            job.sweep,
            " ".join(_plain_words(job)) if spec.backend is None else "",
            job.started_at or job.submitted_at,
            found if self._for_plot else None,
        )

    def require_seeds(self) -> None:
        """Raise if there are runs, and none has the parameter to average over."""
        if self and self.over and not any(run.seed_name for run in self.values()):
            hint = suggest(self.over, self._names)
            raise UserError(f"No run has the parameter '{self.over}'.{hint}", key="over")


def _plain_words(job: Job) -> Iterator[str]:
    """Yield the script and the positional arguments, without those that name the output."""
    words = list(job.command)
    if words[1:2] in (["-c"], ["-lc"]) and words[2:]:
        try:
            line = _LOGGING.sub("", words[2]).replace(";", " ; ")
            words = [*shlex.split(line, comments=True), *words[3:]]
        except ValueError:
            words = words[2:]
    values = {str(v) for each in job.params.values() for v in _each(each)}
    for previous, word in zip(("", *words), words, strict=False):
        key = word.partition("=")[0].lstrip("-+")
        is_named = word.startswith("-") or "=" in word
        if is_named and _HYDRA_SETUP.match(key):
            continue
        if is_named and (key in job.params or key.replace("-", "_") in job.params):
            continue
        flag = previous.lstrip("-") if previous.startswith("-") and "=" not in previous else None
        if flag and (flag in job.params or flag.replace("-", "_") in job.params):
            continue
        is_output = job.output and os.path.join(job.cwd, word, "").startswith(f"{job.output}/")
        if not (word in values or is_output or _INTERPRETER.fullmatch(os.path.basename(word))):
            yield word.removeprefix("./")


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
