"""Tests jobs for `--tag` and `--where`, reading of each only what the test needs."""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError, suggest
from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.lookup.job_view import params_of, with_status
from gpudeck.engine.lookup.other_logins import on_other_logins
from gpudeck.engine.model.having import Condition, Having
from gpudeck.engine.model.job_map import JobMap
from gpudeck.engine.model.state import ENDED, WAITING
from gpudeck.engine.readers.metrics.names import find_name, is_plain_score
from gpudeck.engine.store.queries import Reader, in_ids
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import FoundJob

_PAGE = 500
_REMEMBERED = 4  # names, with every job's value of each
_SUGGESTED_FROM = 200  # of the newest jobs
_ABSENT = object()
_KINDS = {"params": "parameter", "metrics": "metric"}


class _Field(NamedTuple):
    kind: str  # a key of _KINDS
    name: str


class Sieve:
    """Keeps the jobs that pass. It remembers values, as a console asks again at every change."""

    def __init__(self, store: Store, warn: Callable[[str], None] = lambda message: None) -> None:
        self._store, self._warn = store, warn
        self._known: dict[_Field, tuple[JobMap[int], JobMap[Any]]] = {}  # revisions and values

    def passing(
        self,
        having: Having,
        ids: Sequence[int],
        elsewhere: Sequence[FoundJob],
        *,
        quiet: bool = False,
    ) -> tuple[Sequence[int], list[FoundJob]]:
        """Return those that pass, of these jobs of this deck and of other sources."""
        fields = [self._field_of(condition, elsewhere) for condition in having.conditions]
        if wanted := set(having.tags):
            tags = self._store.read(Reader.tags)
            ids = [job for job in ids if wanted.issubset(tags.get(job, ()))]
            elsewhere = [job for job in elsewhere if wanted.issubset(job.record.tags)]
        for condition, field in zip(having.conditions, fields, strict=True):
            passed, is_had = array("q"), False
            for job, value in self._values(field, ids):
                if value is not _ABSENT:
                    is_had = True
                    if condition.holds_for(value):
                        passed.append(job)
            there = [(job, v) for job in elsewhere if (v := _value(field, job)) is not _ABSENT]
            if (ids or elsewhere) and not (is_had or there or quiet):
                self._warn(f"None of these jobs has the {_KINDS[field.kind]} '{field.name}'.")
            ids = passed
            elsewhere = [job for job, value in there if condition.holds_for(value)]
        return ids, list(elsewhere)

    def warn_of_unused(self, wanted: Iterable[str]) -> None:
        """Warn of a tag that no job has. That is no error, as the last one may just have gone."""
        shared = on_other_logins(self._store.deck, lambda store: list(store.tags()))
        lists = chain(self._store.read(Reader.tags).values(), (j.record.tags for j in shared))
        used = {tag for tags in lists for tag in tags}
        for tag in (tag for tag in wanted if tag not in used):
            self._warn(f"No job has the tag '{tag}'.{suggest(tag, sorted(used))}")

    def _field_of(self, condition: Condition, elsewhere: Sequence[FoundJob]) -> _Field:
        """Decide once, for all jobs, if a name is a parameter's or a metric's.

        Otherwise `lr<1e-4` would take a run that has no such parameter by its last, decayed rate.
        """
        kind, _, rest = condition.name.partition(".")
        kinds = ("metrics", "params") if is_plain_score(condition.name) else tuple(_KINDS)
        fields = [_Field(kind, rest)] if kind in _KINDS and rest else []
        fields += [_Field(each, condition.name) for each in kinds]
        deck, newest = self._store.deck, self._store.read(every_id)[::-1]

        def values(field: _Field) -> Iterator[Any]:
            yield from (value for _, value in self._values(field, newest))
            yield from (_value(field, job) for job in elsewhere)
            yield from (_value(field, job) for job in on_other_logins(deck, Reader.ids))

        for field in fields:
            if any(value is not _ABSENT for value in values(field)):
                return field
        records = self._store.read(lambda store: store.records(in_ids(newest[:_SUGGESTED_FROM])))
        jobs = chain((FoundJob(deck, r) for r in records), islice(elsewhere, _SUGGESTED_FROM))
        names = {name for job in jobs for each in _KINDS for name in _all_values(each, job)}
        raise UserError(
            f"{condition.place}: no job has a parameter or a metric '{condition.name}'."
            f"{suggest(condition.name, sorted(names))}",
            key="where",
        )

    def _values(self, field: _Field, ids: Sequence[int]) -> Iterator[tuple[int, Any]]:
        """Yield each of these jobs with its value, holding no transaction open in between."""
        revisions, values = known = self._known.pop(field, (JobMap(), JobMap()))
        self._known = {**dict(list(self._known.items())[1 - _REMEMBERED :]), field: known}
        for start in range(0, len(ids), _PAGE):
            columns, page = "id, revision, state, attempt", in_ids(ids[start : start + _PAGE])
            rows = self._store.read(lambda store: store.select(columns, page))  # noqa: B023
            new = [row for row in rows if revisions.get(str(row[0])) != row[1]]
            if field.kind == "params":
                where = in_ids(row[0] for row in new)
                found = self._store.read(partial(self._params, field, where))
                for job, revision, *_ in new:
                    revisions[str(job)], values[str(job)] = revision, found.get(job, _ABSENT)
            else:
                for job, revision, state, attempt in new:
                    folder = JobFolder(self._store.deck, job).attempt(attempt)
                    status = None if state in WAITING else folder.status()
                    values[str(job)] = _pick(field, _metrics(status or Status(0)))
                    revisions[str(job)] = revision if state in ENDED else -1
            yield from ((row[0], values.get(str(row[0]))) for row in rows)

    def _params(self, field: _Field, where: str, store: Reader) -> dict[int, Any]:
        """Read a parameter of those jobs whose stored text may hold its name."""
        word = max(re.findall(r"[A-Za-z0-9]*", field.name), key=len)
        records = store.records(f"{where} AND instr(record, ?)", word or "{")
        return {r.id: _value(field, FoundJob(self._store.deck, r)) for r in records}


def every_id(store: Reader) -> Sequence[int]:
    """Return the ids of all jobs, in a fifth of a list's memory."""
    return array("q", store.each_id())


def _value(field: _Field, job: FoundJob) -> Any:
    return _pick(field, _all_values(field.kind, job))


def _all_values(kind: str, job: FoundJob) -> Mapping[str, Any]:
    if kind == "params":
        return params_of(job.record.spec, job.record.spec.command)
    return _metrics(with_status(job, "glance")[1])


def _metrics(status: Status) -> dict[str, Any]:
    """Return the last value of each metric, with the best value and the step."""
    best, progress = status.summary.best, status.summary.progress
    more = {"best": best and best.value, "step": progress and progress.step}
    return {**{k: v for k, v in more.items() if v is not None}, **status.summary.metrics}


def _pick(field: _Field, values: Mapping[str, Any]) -> Any:
    if field.kind == "metrics":
        return values.get(find_name(field.name, values) or "", _ABSENT)
    return values.get(field.name, values.get(field.name.replace("-", "_"), _ABSENT))
