"""Builds a report's rows, one for each run, and ranks them."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gpudeck.common.compressed_list import CompressedList
from gpudeck.engine.model.job import Job, stale_words
from gpudeck.engine.model.report import Column, Row
from gpudeck.engine.model.state import outcome_of
from gpudeck.engine.readers.metrics.best import Select
from gpudeck.engine.readers.metrics.names import find_name, usual_mode
from gpudeck.engine.reports.columns import columns
from gpudeck.engine.reports.evaluations import (
    Evaluation,
    ModelProducer,
    ScoreNames,
    basis_of,
    scored_runs,
    scores_of,
)

# A stale result comes just after those of its state.
_STANDING = {"done": 0, "running": 2, "paused": 2, "pruned": 3}
_FAILED = 5


class Measure(NamedTuple):
    """Holds what a run is ranked by."""

    standing: int
    kind: tuple[int, str]  # by `best`, by a score or by the final loss, and the metric's name
    cost: float

    @property
    def is_known(self) -> bool:
        return self != _UNMEASURED


_UNMEASURED = Measure(_FAILED + 1, (3, ""), 0)


class Report(CompressedList[Row]):
    """A sequence of rows, one for each run, the best first."""

    def columns(self, *, brief: bool, metrics: Sequence[str] = ()) -> list[Column]:
        """Return all the columns, or with `brief` those that tell the runs apart."""
        return columns(self, brief=brief, metrics=metrics)


def compare(
    jobs: Iterable[Job],
    evaluations: Callable[[], Iterable[Job]],
    now: float,
    select: Select | None = None,
) -> Report:
    """Make a row of each job, keeping none whole. `evaluations` is called once they are read.

    An evaluation of one of the jobs gives its scores to that job's row, and has none itself.
    """
    unjoined, producers = CompressedList[Row](), []
    names, bases, selecting = ScoreNames(), {}, set()
    for job in jobs:
        unjoined.append(row_of(job, now))
        if job.kind == "eval":
            bases[job.ref] = basis_of(job)
            names.add(bases[job.ref], job.metrics)
        else:
            producers.append(ModelProducer(job.ref, job.name, job.output, job.started_at))
        if "select" in job.options:
            selecting.add(job.ref)
    scorers, scored, joined = CompressedList[Evaluation](), defaultdict(list), set()
    for ref, job in scored_runs(producers, evaluations()) if producers else ():
        scored[ref].append(len(scorers))
        scorers.append(
            scorer := Evaluation(job.id, job.name, job.metrics, basis_of(job), job.stale)
        )
        names.add(scorer.basis, job.metrics)
        joined.add(job.ref)
    reused = _reused_outputs(producers)
    del producers
    differing = differing_params(row for row in unjoined if row.ref not in joined)
    rows, measures = Report(), []
    for row in (row for row in unjoined if row.ref not in joined):
        params = {key: value for key, value in row.params.items() if (row.kind, key) in differing}
        row = row._replace(params=params)
        if row.ref in bases:
            row = row._replace(scores=names.apart(bases[row.ref], row.scores))
        if found := [scorers[index] for index in scored.get(row.ref, ())]:
            row = _with_scores(
                row, [e._replace(metrics=names.apart(e.basis, e.metrics)) for e in found]
            )
        if row.ref in reused and row.state == "done":
            row = row._replace(note=_joined(row.note, f"#{reused[row.ref]} reused its output"))
        rows.append(row)
        measures.append(measure_of(row, select, by_loss=row.ref not in selecting))
    rows.sort_by_index(ranking_key(measures))
    return rows


def rank_keys(rows: Sequence[Row], select: Select | None) -> Callable[[int], tuple[Any, ...]]:
    """Return the key that ranks these rows by their indices. Its last part is a row's cost."""
    return ranking_key([measure_of(row, select) for row in rows])


def _with_scores(row: Row, evaluations: Sequence[Evaluation]) -> Row:
    stale = (f"the score by #{e.id} is {stale_words(e.stale)}" for e in evaluations if e.stale)
    return row._replace(
        scores=scores_of(evaluations),
        evaluated_by={each.name: each.id for each in evaluations},
        note=row.note if row.stale else _joined(row.note, *stale),
    )


def _reused_outputs(runs: Iterable[ModelProducer]) -> dict[str, str]:
    """Return, for each run whose output a later one wrote to, the last that did."""
    started = sorted(
        (r for r in runs if r.output and r.started_at), key=lambda r: r.started_at or 0
    )
    last = {run.output: run.ref for run in started}
    return {run.ref: last[run.output] for run in started if last[run.output] != run.ref}


def row_of(job: Job, now: float) -> Row:
    """Make a job's row, with no other job's scores. Where a run writes is no parameter."""
    spans = [max(0.0, (a.ended_at or now) - a.started_at) for a in job.attempts]
    evaluates = job.kind == "eval"
    return Row(
        id=job.id,
        host=job.host,
        name=job.name,
        group=job.group,
        kind=job.kind,
        state=job.state,
        params={key: v for key, v in job.params.items() if not _is_in_output(v, job)},
        # An evaluation's loss is on other data, so it must not rank among those of training.
        best=None if evaluates and "select" not in job.options else job.best,
        metrics={} if evaluates else job.metrics,
        scores=job.metrics if evaluates else {},
        evaluated_by={},
        time=sum(spans) if spans else None,
        gpu_hours=job.usage.gpu_seconds / 3600 if spans else None,
        peak=job.peak,
        output=job.output,
        note=_joined(job.reason if job.state == "done" else None, stale_words(job.stale)),
        code=job.code,
        stale=job.stale,
        tags=job.tags,
        job_note=job.note,
    )


def _joined(*notes: str | None) -> str | None:
    return "; ".join(filter(None, notes)) or None


def differing_params(rows: Iterable[Row]) -> set[tuple[str, str]]:
    """Find the kinds of job and their parameters that vary."""
    counts, alike = Counter[str](), Counter[tuple[str, str]]()
    first: dict[tuple[str, str], str] = {}
    for row in rows:
        counts[row.kind] += 1
        for key, value in row.params.items():
            shown = repr(value)
            if first.setdefault((row.kind, key), shown) == shown:
                alike[row.kind, key] += 1
    return {(kind, key) for (kind, key), count in alike.items() if count < counts[kind]}


def _is_in_output(value: object, job: Job) -> bool:
    """Return whether a value is a job's output or a path in it, given in full or relative."""
    if not job.output or not isinstance(value, str):
        return False
    if not os.path.isabs(value) and f"{job.cwd}/".startswith(f"{job.output}/"):
        return False  # any word would be a path in it
    return f"{os.path.normpath(os.path.join(job.cwd, value))}/".startswith(f"{job.output}/")


def measure_of(row: Row, select: Select | None, by_loss: bool = True) -> Measure:
    """Place a run. `by_loss` is off for one that asked to be ranked by something else."""
    diverged = row.note and outcome_of("done", row.note) == "diverged"
    standing = _STANDING.get(row.state, _FAILED) + bool(row.stale)
    if diverged:  # it may have led once, but its weights are lost
        return _UNMEASURED
    if select:
        own = {row.best.metric: row.best.value} if row.best and row.best.metric else {}
        values = {**row.metrics, **own, **row.scores}
        name = find_name(select.metric, values)
        apart = (n for n in row.scores if find_name(select.metric, [n.rpartition("/")[2]]))
        if name not in row.scores and (labelled := next(apart, None)):
            return Measure(standing, (0, labelled), _cost(values[labelled], select.mode))
        if name:
            return Measure(standing, (0, ""), _cost(values[name], select.mode))
    elif row.best:
        kind = 0, f"{row.best.metric or ''}:{row.best.mode}"
        return Measure(standing, kind, _cost(row.best.value, row.best.mode))
    elif row.scores:
        name, value = next(iter(row.scores.items()))
        return Measure(standing, (1, name), _cost(value, usual_mode(name) or "max"))
    elif by_loss and "loss" in row.metrics:
        return Measure(standing, (2, ""), _cost(row.metrics["loss"], "min"))
    return _UNMEASURED


def ranking_key(measures: Sequence[Measure]) -> Callable[[int], tuple[Any, ...]]:
    """Rank only like with like: by how the runs ended, and then by what they were measured with."""
    sizes = Counter(measure.kind for measure in measures)

    def place(index: int) -> tuple[Any, ...]:
        standing, (tier, name), cost = measures[index]
        return standing, tier, -sizes[tier, name], name, cost

    return place


def _cost(value: float | None, mode: str | None) -> float:
    if value is None or not math.isfinite(value):
        return math.inf
    return -value if mode == "max" else value
