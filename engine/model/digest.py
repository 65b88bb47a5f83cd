"""What a stretch of time produced and wasted. Sizes are bytes, and times are seconds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpudeck.common.units import format_duration, plural
from gpudeck.engine.model.job import iso_time, stale_words
from gpudeck.engine.model.report import Row

_NAMED = 4  # jobs, in a line


class GroupResult(NamedTuple):
    """How the jobs of a group or a sweep ended, and the best run in all of it."""

    group: str
    counts: Mapping[str, int]
    best: Row | None


class Failures(NamedTuple):
    """The jobs that failed alike."""

    cause: str | None  # as in a diagnosis
    reason: str
    jobs: list[str]
    advice: str | None


class Advice(NamedTuple):
    """What to request next time for jobs of one name. What is not known is None."""

    name: str
    jobs: list[str]
    time: float | None
    memory: int | None
    cpus: int | None
    gpus: int | None
    text: str  # the changes that are worth making, with their evidence


class OpenWarning(NamedTuple):
    """A warning of a job that is still running."""

    job: str
    name: str
    kind: str
    text: str


class Section(NamedTuple):
    """A part of a digest in words: a title, and lines that each have a label."""

    title: str
    lines: list[tuple[str, str]]


class Digest(NamedTuple):
    """What happened between a time and now. A job counts for the GPU time that it had in that."""

    since: float
    until: float
    counts: Mapping[str, int]  # of the jobs that ended, by state
    unfinished: Mapping[str, int]
    gpu_seconds: float
    idle_gpu_seconds: float
    failed_gpu_seconds: float  # of attempts that failed or were lost
    groups: list[GroupResult]
    failures: list[Failures]
    advice: list[Advice]
    warnings: list[OpenWarning]

    def to_json(self) -> dict[str, Any]:
        lists = self.failures, self.advice, self.warnings
        failures, advice, warnings = ([item._asdict() for item in each] for each in lists)
        return {
            **self._asdict(),
            "since": iso_time(self.since),
            "until": iso_time(self.until),
            "groups": [{**g._asdict(), "best": g.best and g.best.to_json()} for g in self.groups],
            "failures": failures,
            "advice": advice,
            "warnings": warnings,
        }

    def sections(self) -> list[Section]:
        """Put it in words, with what needs the user first."""
        warnings = [(f"#{each.job} {each.name}", each.text) for each in self.warnings]
        failures = [
            (_jobs(each.jobs), " ".join(filter(None, (f"{each.reason.rstrip('.')}.", each.advice))))
            for each in self.failures
        ]
        sections = (
            Section(f"The last {format_duration(self.until - self.since)}", list(self._totals())),
            Section("Warnings", warnings),
            Section("Failures", failures),
            Section("Results", [(each.group, _result(each)) for each in self.groups]),
            Section("Next time", [(each.name, each.text) for each in self.advice]),
        )
        return [section for section in sections if section.lines]

    def _totals(self) -> Iterator[tuple[str, str]]:
        yield "Ended", counts_text(self.counts) or "nothing"
        if self.unfinished:
            yield "Now", counts_text(self.unfinished)
        if self.gpu_seconds:
            yield "Used", _gpu_time(self.gpu_seconds)
        waste = (self.idle_gpu_seconds, "idle"), (self.failed_gpu_seconds, "in failed attempts")
        parts = [
            f"{_gpu_time(seconds)} {how} ({seconds / self.gpu_seconds:.0%})"
            for seconds, how in waste
            if seconds >= 1
        ]
        if parts:
            yield "Wasted", ", ".join(parts)


def counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items())


def _gpu_time(seconds: float) -> str:
    if seconds < 3600:
        return f"{format_duration(seconds)} of GPU time"
    return f"{seconds / 3600:,.1f} GPU-hours"


def _jobs(refs: list[str]) -> str:
    return (
        " ".join(f"#{ref}" for ref in refs)
        if len(refs) <= _NAMED
        else (f"{plural(len(refs), 'job')}, from #{refs[0]}")
    )


def _result(group: GroupResult) -> str:
    text, run = counts_text(group.counts), group.best
    if run is None:
        return text
    figures = dict(run.scores)
    if run.best:
        figures = {run.best.metric or "best": run.best.value, **figures}
    figures = figures or {"loss": run.metrics["loss"]}
    shown = ", ".join(f"{name} {value:.4g}" for name, value in list(figures.items())[:3])
    params = " ".join(f"{name}={value}" for name, value in list(run.params.items())[:4])
    text = f"{text}. Best: #{run.ref} {run.name}, {shown}" + (f", with {params}" if params else "")
    return f"{text} ({stale_words(run.stale)})" if run.stale else text
