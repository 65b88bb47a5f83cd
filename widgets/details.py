"""Draws everything about one job, with what went wrong first."""

from __future__ import annotations

import shlex
import signal
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.units import format_duration, format_size, plural
from gpudeck.engine.model.job import Attempt, Job, JobRow, Request
from gpudeck.engine.model.options import option_text
from gpudeck.engine.model.report import Row
from gpudeck.engine.model.time_limits import UNLIMITED
from gpudeck.engine.model.warning import NOT_WATCHED, warning_words
from gpudeck.widgets.drawing.sections import Field, draw_sections
from gpudeck.widgets.drawing.text import Line, fit, format_clock, format_metric, join
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.queue.columns import steps
from gpudeck.widgets.states import badge, job_title

_INKS = {"Diagnosis": "error", "Warnings": "warning"}
# The options that the summary tells in its own words.
_SUMMED_UP = ("name", "group", "cwd", "output", "priority", *Request._fields)


class Details(NamedTuple):
    """Holds a job, the time now, and the jobs that it waits for."""

    job: Job
    now: float
    parents: Sequence[JobRow] = ()


class DetailsPanel(Panel):
    """Shows a job's details in titled sections."""

    details: Details | None = None
    _disk = ""
    _scored: Sequence[Row] = ()

    def show(self, details: Details) -> None:
        self.details = details
        self.redraw()

    def show_disk(self, size: str) -> None:
        self._disk = size
        self.redraw()

    def show_scores(self, rows: Sequence[Row]) -> None:
        self._scored = rows
        self.redraw()

    def caption(self) -> Line:
        return job_title(self.details.job) if self.details else []

    def status(self) -> Line:
        return badge(self.details.job.state) if self.details else []

    def content(self, width: int, height: int) -> list[Line]:
        if self.details is None:
            return []
        job, now, parents = self.details
        sections: dict[str, Iterable[Field]] = {
            "Diagnosis": _diagnosis(job),
            "Warnings": ((warning_words([each]), each.text) for each in job.warnings),
            "Job": _summary(job, now, self._disk),
            "Options": _options(job),
            "Depends on": _parents(job, parents),
            "Attempts": ((str(each.number), _attempt(each, now)) for each in job.attempts),
            "Scores": _scores(self._scored),
            "Metrics": _metrics(job),
            "Read from": ((name, each.text or each.source) for name, each in job.origins.items()),
            "Result": _flattened({**_with_units(job.result or {}, "size", "bytes"), **job.links}),
            "Parameters": _flattened(
                {k: str(v) if v is None else v for k, v in job.params.items()}
            ),
            "Provenance": _provenance(job.provenance or {}),
        }
        return draw_sections(sections.items(), width, _INKS)


def _diagnosis(job: Job) -> Iterator[Field]:
    if found := job.diagnosis:
        yield "cause", [(found.words, "error")]
        yield f"line {found.line}" if found.line else "evidence", found.evidence
        yield "what to do", found.advice


def _summary(job: Job, now: float, disk: str) -> Iterator[Field]:
    request, progress = job.request, job.progress
    yield "reason", None if job.diagnosis else job.reason
    yield "stale", job.stale and [(job.stale, "warning")]
    yield from (("tags", ", ".join(job.tags)), ("note", job.note), ("command", job.command_line))
    if progress:
        eta = progress.eta and not job.ended and f"{format_duration(progress.eta)} to go"
        yield "progress", _listed(steps(progress), progress.stage, eta)
    yield "hangs", NOT_WATCHED if job.has_counter is False else None
    yield "group", _listed(job.group, job.sweep and f"sweep {job.sweep}")
    yield (
        "asks for",
        _listed(
            plural(request.gpus, "GPU"),
            request.gpu_memory and f"{format_size(request.gpu_memory)} on each",
            request.cpus and plural(request.cpus, "CPU"),
            request.memory and f"{format_size(request.memory)} of RAM",
            request.time and f"up to {format_duration(request.time)}",
            job.options.get("time") == UNLIMITED and "no time limit",
            job.priority and f"priority {job.priority}",
        ),
    )
    yield (
        "runs on",
        _listed(
            job.host or job.target,
            job.remote_id and f"job {job.remote_id}",
            _gpus(job.gpus) + (" (simulated)" if job.gpus and job.simulated else ""),
            job.pid and f"pid {job.pid}",
        ),
    )
    yield (
        "peak",
        _listed(
            job.peak.memory and f"{format_size(job.peak.memory)} of RAM",
            job.peak.gpu_memory and f"{format_size(job.peak.gpu_memory)} on GPUs",
        ),
    )
    yield "usage", _listed(*job.usage.phrases())
    yield "submitted", format_clock(job.submitted_at, now)
    yield from (("folder", job.cwd), ("output", job.output), ("disk", disk), ("log", job.log))


def _options(job: Job) -> Iterator[Field]:
    for name, value in job.options.items():
        yield name, None if name in _SUMMED_UP else option_text(name, value)


def _scores(rows: Sequence[Row]) -> Iterator[Field]:
    for row in rows:
        yield from ((name, format_metric(value, 5)) for name, value in row.scores.items())
        yield "scored by", ", ".join(f"#{id} {name}" for name, id in row.evaluated_by.items())


def _parents(job: Job, parents: Sequence[JobRow]) -> Iterator[Field]:
    known = {row.id: row for row in parents}
    for id in job.after:
        row = known.get(id)
        yield f"#{id}", join([badge(row.state), [(row.name, "")]]) if row else "removed"


def _attempt(attempt: Attempt, now: float) -> Line:
    names = {each.value: each.name for each in signal.Signals}
    facts = _listed(
        format_clock(attempt.started_at, now),
        format_duration((attempt.ended_at or now) - attempt.started_at),
        _gpus(attempt.gpus),
        attempt.signal and names.get(attempt.signal, f"signal {attempt.signal}"),
        attempt.exit_code and f"exit code {attempt.exit_code}",
        attempt.reason,
    )
    return [*fit(badge(attempt.state), 12), (facts, "")]


def _metrics(job: Job) -> Iterator[Field]:
    if best := job.best:
        step = "" if best.step is None else f" at step {best.step}"
        yield "best", [(f"★ {best.metric or ''} {format_metric(best.value)}{step}", "warning")]
        yield "checkpoint", best.checkpoint
    yield from ((name, format_metric(value, 5)) for name, value in job.metrics.items())


def _provenance(facts: Mapping[str, Any]) -> Iterator[Field]:
    if isinstance(command := facts.get("command"), list):
        facts = {**facts, "command": shlex.join(map(str, command))}
    if isinstance(packages := facts.get("packages"), Mapping):  # a line each would fill pages
        facts = {name: value for name, value in facts.items() if name != "packages"}
        facts["packages"] = "  ".join(f"{name}=={version}" for name, version in packages.items())
    facts = _with_units(facts, "memory")
    if isinstance(disk := facts.get("disk"), Mapping):
        facts["disk"] = _with_units(disk, *disk)
    if gpus := facts.get("gpus"):
        kinds = Counter(" ".join(_described(gpu)) for gpu in gpus)
        facts["gpus"] = [f"{count} × {kind}" for kind, count in kinds.items()]
    return _flattened(facts)


def _described(gpu: object) -> Iterator[str]:
    values = _with_units(gpu, "memory_total").values() if isinstance(gpu, Mapping) else [gpu]
    return (str(value) for value in values if value is not None)


def _with_units(values: Mapping[str, Any], *sizes: str) -> dict[str, Any]:
    """Return the values, with those of these names written as sizes."""
    return {
        name: format_size(value) if name in sizes and type(value) is int else value
        for name, value in values.items()
    }


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[Field]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            yield f"{prefix}{name}", text


def _gpus(indices: Sequence[int]) -> str:
    return f"GPU {','.join(map(str, indices))}" if indices else ""


def _listed(*parts: object) -> str:
    return " · ".join(str(part) for part in parts if part)
