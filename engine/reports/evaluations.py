"""Finds the run whose model an evaluation scored."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from gpudeck.engine.model.job import Job

Basis = tuple[str, ...]
_DECISIVE = ("dataset_config", "split", "limit", "max_length", "num_fewshot", "language")


class ModelProducer(NamedTuple):
    """A run that may have written a model."""

    ref: str
    name: str
    output: str | None
    started_at: float | None


class Evaluation(NamedTuple):
    """Holds the scores of one evaluation job."""

    id: int
    name: str
    metrics: Mapping[str, float]
    basis: Basis
    stale: str | None


class ScoreNames:
    """Keeps apart the scores that share a name, but were taken on other data or in other ways."""

    def __init__(self) -> None:
        self._bases: dict[str, set[Basis]] = defaultdict(set)
        self._labels: dict[tuple[str, Basis], str] = {}

    def add(self, basis: Basis, names: Iterable[str]) -> None:
        for name in names:
            self._bases[name].add(basis)

    def apart(self, basis: Basis, scores: Mapping[str, float]) -> dict[str, float]:
        """Return the scores, with what they were taken on before each name that needs it."""
        return {self._label(name, basis) + name: value for name, value in scores.items()}

    def _label(self, name: str, basis: Basis) -> str:
        if (name, basis) not in self._labels:
            bases = self._bases[name]
            stems = {_stems(other[0]) for other in bases}
            data = (
                _stems(basis[0]) if len(stems) == len({other[0] for other in bases}) else basis[0]
            )
            words = [
                word
                for at, word in enumerate((data, *basis[1:]))
                if word and any(other[at] != basis[at] for other in bases)
            ]
            self._labels[name, basis] = f"{','.join(words)}/" if words else ""
        return self._labels[name, basis]


def basis_of(job: Job) -> Basis:
    """Return what an evaluation's scores were taken on: its data first, then each option."""
    names = job.params.get("dataset") or ()
    paths = (os.path.normpath(os.path.join(job.cwd, name)) for name in names)
    data = (path if os.path.exists(path) else name for name, path in zip(names, paths, strict=True))
    given = ((key, job.params.get(key)) for key in _DECISIVE)
    options = ("" if value is None else f"{key}={value}" for key, value in given)
    edited = "stale" if job.stale and job.stale.endswith("changed") else ""
    return "+".join(sorted(data)), *options, edited


def _stems(data: str) -> str:
    return "+".join(PurePath(path).stem for path in data.split("+"))


def scored_model(evaluation: Job) -> str | None:
    """Return the full path of the model that a finished evaluation scored."""
    model = (evaluation.result or {}).get("model")
    if evaluation.state != "done" or not isinstance(model, str):
        return None
    return os.path.normpath(os.path.join(evaluation.cwd, model))


def places_of(model: str) -> Iterator[str]:
    """Yield a model's path, and then each folder above it. Any may be a run's output."""
    yield model
    while model != (model := os.path.dirname(model)):
        yield model


def scored_runs(
    producers: Sequence[ModelProducer], evaluations: Iterable[Job]
) -> Iterator[tuple[str, Job]]:
    """Pair each finished evaluation with the `ref` of the run that wrote its model."""
    runs = {run.ref: run for run in producers}
    by_output = defaultdict(list)
    for run in sorted(runs.values(), key=_start):
        by_output[run.output].append(run)
    for evaluation in evaluations:
        if not (model := scored_model(evaluation)):
            continue
        inside = next((by_output[place] for place in places_of(model) if place in by_output), [])
        # An ms-swift experiment may keep its model outside its job's output.
        parents = (runs[str(job)] for job in evaluation.after if str(job) in runs)
        named = (run for run in parents if f"{run.name}-eval" == evaluation.name)
        producer = _last_before(inside, evaluation.started_at or 0) or max(
            named, key=lambda run: run.started_at or 0, default=None
        )
        if producer:
            yield producer.ref, evaluation


def scores_of(evaluations: Sequence[Evaluation]) -> dict[str, float]:
    """Merge a run's scores. One that two evaluations report is named after each of them."""
    counts = Counter(name for job in evaluations for name in job.metrics)
    named = Counter(job.name for job in evaluations)
    scores = {}
    for job in evaluations:
        label = job.name if named[job.name] == 1 else f"{job.name}#{job.id}"
        for name, value in job.metrics.items():
            scores[name if counts[name] == 1 else f"{label}/{name}"] = value
    return scores


def _last_before(runs: Sequence[ModelProducer], time: float) -> ModelProducer | None:
    """Find the last of these to start before a time, or the first of several that did at once."""
    earlier = bisect_left(runs, time, key=_start)
    return runs[bisect_left(runs, _start(runs[earlier - 1]), key=_start)] if earlier else None


def _start(run: ModelProducer) -> float:
    return float("inf") if run.started_at is None else run.started_at
