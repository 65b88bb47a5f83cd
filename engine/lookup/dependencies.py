"""Finds what waits for what, among the jobs that belong with one job."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from gpudeck.engine.jobs.record import OUTSIDE, Record
from gpudeck.engine.model.wait import Wait
from gpudeck.engine.store.queries import NOT_REPLACED, Reader, in_ids
from gpudeck.engine.store.store import Store
from gpudeck.engine.targets.job_source import FoundJob

_PAGE = 500


def dependencies(store: Store, job: FoundJob) -> dict[str, tuple[Wait, ...]]:
    """Return what each job of a pipeline waits for, by ref.

    A pipeline is a group, without the jobs that a later `submit` replaced. For a job in no group,
    it is its sweep and the jobs that are linked to that, however indirectly.
    """
    if not job.managed:
        return {job.name: ()}
    if job.source:
        records: Iterable[Record] = _kin_among(job.source.records(ended_too=False), job.record)
    else:
        records = _paged(store, store.read(partial(_kin_in_store, job.record)))
    prefix = f"{job.host}:" if job.host else ""
    found: dict[str, tuple[Wait, ...]] = {}
    shared: dict[tuple[Wait, ...], tuple[Wait, ...]] = {}  # a sweep's points often wait alike
    for record in records:
        waits = tuple(_waits(record, prefix))
        found[f"{prefix}{record.id}"] = shared.setdefault(waits, waits)
    return found


def _kin_in_store(job: Record, store: Reader) -> list[int]:
    if group := job.spec.options.group:
        return store.ids(f"grp = ? AND {NOT_REPLACED}", group)
    points = store.ids("grp IS NULL AND sweep = ?", job.spec.sweep) if job.spec.sweep else []
    return sorted(_linked([job.id, *points], store.needs()))


def _kin_among(records: Sequence[Record], job: Record) -> list[Record]:
    if group := job.spec.options.group:
        return [record for record in records if record.spec.options.group == group]
    alike = (r.id for r in records if r.spec.sweep == job.spec.sweep and not r.spec.options.group)
    pairs = ((record.id, parent) for record in records for parent in record.spec.parents)
    linked = _linked([job.id, *(alike if job.spec.sweep else ())], pairs)
    return [record for record in records if record.id in linked]


def _linked(start: Sequence[int], pairs: Iterable[tuple[int, int]]) -> set[int]:
    neighbours = defaultdict[int, list[int]](list)
    for job, parent in pairs:
        if parent != OUTSIDE:
            neighbours[job].append(parent)
            neighbours[parent].append(job)
    found, pending = set(start), list(start)
    while pending:
        pending += (new := set(neighbours[pending.pop()]) - found)
        found |= new
    return found


def _paged(store: Store, ids: Sequence[int]) -> Iterator[Record]:
    for start in range(0, len(ids), _PAGE):
        yield from store.read(partial(Reader.records, where=in_ids(ids[start : start + _PAGE])))


def _waits(record: Record, prefix: str) -> Iterator[Wait]:
    for need in record.spec.needs:
        yield Wait(need.mode, tuple(f"{prefix}{job}" for job in need.jobs))
    if outside := record.spec.options.after:
        yield Wait("done", outside)
    if outside := record.spec.options.after_any:
        yield Wait("ended", outside)
