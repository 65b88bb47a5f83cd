"""Ranks runs by a report's rule as they change, keeping little of each."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.model.figures import LOSS, Figure, Ranking
from gpudeck.engine.model.job import Job, Peak
from gpudeck.engine.model.job_map import JobMap
from gpudeck.engine.model.report import Row
from gpudeck.engine.reports.comparison import differing_params, measure_of, ranking_key, row_of
from gpudeck.engine.reports.evaluations import (
    Basis,
    Evaluation,
    ModelProducer,
    ScoreNames,
    basis_of,
    places_of,
    scored_model,
    scored_runs,
    scores_of,
)
from gpudeck.engine.reports.repeats import repeated_params
from gpudeck.engine.store.queries import NOT_REPLACED, Reader
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import FoundJob

_NOTHING: Mapping[str, Any] = {}
_UNRANKED: dict[str, Any] = {  # the fields of a row that have no part in its rank
    **dict.fromkeys(("group", "time", "gpu_hours", "output", "code", "job_note")),
    "name": "",
    "params": _NOTHING,
    "evaluated_by": _NOTHING,
    "peak": Peak(),
}
_SPARE_EVALUATIONS = 300  # kept whole, of runs that are no longer asked about
_EVALUATIONS = f"ended_at >= ? AND +state = 'done' AND kind = 'eval' AND {NOT_REPLACED}"


def producer_of(job: Job) -> ModelProducer | None:
    """Return what finds a job's evaluations, if it may have any."""
    if job.kind == "eval" or not job.started_at:
        return None
    return ModelProducer(job.ref, job.name, job.output, job.started_at)


class _Subject(NamedTuple):
    """Holds enough of an evaluation to tell which runs it cannot have scored."""

    attempt: int
    model: str | None
    after: tuple[int, ...]


class Scorers:
    """Finds the scores that evaluations gave to runs. Of other evaluations it keeps little."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._revision, self._since = -1, 0.0
        self._subjects: JobMap[_Subject] = JobMap()
        self._whole: dict[tuple[str, int], tuple[Job, Basis] | None] = {}  # by ref and attempt
        self._version = 0

    def version(self) -> int:
        """Return a number that grows whenever a run's scores may have changed."""
        if self._since:
            self._look(self._since)
        return self._version

    def _look(self, since: float) -> None:
        """Know the evaluations that have ended since a time."""
        revision = self._store.read(lambda store: store.revision)
        if revision == self._revision and since >= self._since:
            return
        since = min(since, self._since or since)
        keys = self._store.read(lambda store: store.select("id, attempt", _EVALUATIONS, since))
        subjects = JobMap((str(job), self._subject(str(job), attempt)) for job, attempt in keys)
        if subjects != self._subjects:
            self._subjects = subjects
            self._version += 1
        self._revision, self._since = revision, since

    def _subject(self, ref: str, attempt: int) -> _Subject:
        known: _Subject | None = self._subjects.get(ref)
        if known and known.attempt == attempt:
            return known
        job = self._job(ref)
        return _Subject(attempt, job and scored_model(job), job.after if job else ())

    def _candidates(self, runs: Sequence[ModelProducer]) -> list[tuple[Job, Basis]]:
        """Return the evaluations of a model in these runs' outputs, or that waited for them."""
        outputs, refs = {run.output for run in runs}, {run.ref for run in runs}
        keys = [
            (ref, attempt)
            for ref, (attempt, model, after) in self._subjects.items()
            if model
            and not (outputs.isdisjoint(places_of(model)) and refs.isdisjoint(map(str, after)))
        ]
        wanted = {key: self._whole.pop(key, None) or self._read(key[0]) for key in keys}
        self._whole = dict(list(self._whole.items())[-_SPARE_EVALUATIONS:]) | wanted
        return list(filter(None, wanted.values()))

    def scores(self, runs: Sequence[ModelProducer]) -> dict[str, dict[str, float]]:
        """Return the scores of those runs that have any, by ref, named as a report names them."""
        if not runs:
            return {}
        self._look(min(run.started_at or 0 for run in runs))
        names, found = ScoreNames(), defaultdict[str, list[Evaluation]](list)
        candidates = self._candidates(runs)
        bases = {job.id: basis for job, basis in candidates}
        for ref, job in scored_runs(runs, (job for job, _ in candidates)):
            found[ref].append(Evaluation(job.id, job.name, job.metrics, bases[job.id], job.stale))
            names.add(bases[job.id], job.metrics)
        return {
            ref: scores_of([e._replace(metrics=names.apart(e.basis, e.metrics)) for e in each])
            for ref, each in found.items()
        }

    def _job(self, ref: str) -> Job | None:
        record = self._store.read(partial(Reader.record, job=int(ref)))
        return record and job_view(FoundJob(self._store.deck, record), provenance=False)

    def _read(self, ref: str) -> tuple[Job, Basis] | None:
        if not (job := self._job(ref)):
            return None
        model = {"model": (job.result or {}).get("model")}
        bare = job._replace(command=(), command_line="", options={}, params={}, attempts=())
        return bare._replace(result=model), basis_of(job)


class Entrant(NamedTuple):
    """Holds what ranks one run."""

    row: Row  # with only what ranks it
    params: tuple[tuple[str, Any], ...]  # the pairs are shared between runs
    selects: bool  # it asked to be ranked by a metric, and so is not by its loss
    producer: ModelProducer | None  # if its evaluations would rank it
    basis: Basis | None  # if it is an evaluation


class Contest:
    """Ranks one set of runs, such as a sweep's."""

    def __init__(
        self, scorers: Scorers, replaced: Callable[[Sequence[int]], Container[int]]
    ) -> None:
        self._scorers, self._replaced = scorers, replaced
        self._pairs: dict[tuple[str, str], tuple[str, Any]] = {}
        self._ranking = Ranking()
        self._has_producers = False
        self._scorers_version = -1
        self._compared: list[object] = []  # the parameters from which the last ones were chosen

    def entrant(self, job: Job) -> Entrant:
        row = row_of(job, time.time())
        pairs = (self._pairs.setdefault((k, repr(v)), (k, v)) for k, v in row.params.items())
        loss = {"loss": row.metrics["loss"]} if "loss" in row.metrics and not row.best else {}
        best = row.best and row.best._replace(step=None, checkpoint=None)
        return Entrant(
            row._replace(**_UNRANKED, best=best, metrics=loss or _NOTHING),
            tuple(pairs),
            "select" in job.options,
            None if job.best or job.state != "done" else producer_of(job),
            basis_of(job) if job.kind == "eval" else None,
        )

    def ranking(self, entrants: Iterable[Entrant], *, changed: bool) -> Ranking:
        """Return the ranking, which is the same object for as long as it is equal."""
        if self._has_producers:
            version, self._scorers_version = self._scorers_version, self._scorers.version()
            changed = changed or version != self._scorers_version
        if changed and (ranking := self._rank(list(entrants))) != self._ranking:
            self._ranking = ranking
        return self._ranking

    def _rank(self, entrants: list[Entrant]) -> Ranking:
        replaced = self._replaced([each.row.id for each in entrants if not each.row.host])
        entrants = [each for each in entrants if each.row.host or each.row.id not in replaced]
        entrants.sort(key=lambda each: (each.row.host or "", each.row.id))  # which settles ties
        producers = [each.producer for each in entrants if each.producer]
        scores = {**self._scorers.scores(producers), **_own_scores(entrants)}
        self._has_producers = bool(producers)
        rows = [
            e.row._replace(scores=scores[e.row.ref]) if e.row.ref in scores else e.row
            for e in entrants
        ]
        measures = [
            measure_of(row, None, by_loss=not each.selects)
            for row, each in zip(rows, entrants, strict=True)
        ]
        ranked = sorted(
            (at for at, m in enumerate(measures) if m.is_known), key=ranking_key(measures)
        )
        results = Counter(_result(rows[at]) for at in ranked)
        return Ranking(
            self._differing(entrants),
            tuple(figure for figure, _ in results.most_common()),
            JobMap((rows[at].ref, place) for place, at in enumerate(ranked)),
        )

    def _differing(self, entrants: Sequence[Entrant]) -> tuple[Figure, ...]:
        before, self._compared = self._compared, [each.params for each in entrants]
        if before == self._compared:
            return self._ranking.params
        differing = differing_params(e.row._replace(params=dict(e.params)) for e in entrants)
        rows = [
            e.row._replace(params={k: v for k, v in e.params if (e.row.kind, k) in differing})
            for e in entrants
        ]
        names = dict.fromkeys(name for row in rows for name in row.params)
        repeated = repeated_params(rows, names, keep_shortest=True)
        return tuple(Figure("param", name) for name in names if name not in repeated)


def _own_scores(entrants: Sequence[Entrant]) -> Mapping[str, Mapping[str, float]]:
    """Return the scores of the evaluations, named apart where they were taken on other data."""
    names, own = ScoreNames(), [(each.row, each.basis) for each in entrants if each.basis]
    for row, basis in own:
        names.add(basis, row.scores)
    return {row.ref: names.apart(basis, row.scores) for row, basis in own}


def _result(row: Row) -> Figure:
    if row.best:
        return Figure("best", row.best.metric or "metric")
    return Figure("score", next(iter(row.scores))) if row.scores else LOSS
