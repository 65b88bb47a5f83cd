"""Builds a report from the deck."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from gpudeck.common.errors import suggest
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values
from gpudeck.engine.lookup.job_ref import JobRef, Refs, flatten_refs
from gpudeck.engine.lookup.listing import Listing, States
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import metric_choice
from gpudeck.engine.readers.metrics.best import parse_select
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.reports.comparison import Report, compare
from gpudeck.engine.store.queries import Reader


def report(
    context: DeckContext,
    listing: Listing,
    refs: Sequence[Refs],
    state: States,
    group: str | None,
    select: str | None,
    replaced_too: bool,
) -> Report:
    """Compare the named jobs, without those that were replaced unless they are named by id."""
    store, named = context.store, flatten_refs(refs)
    replaced = set(store.read(Reader.successors))
    replaced_too = api_values.switch("all", replaced_too)
    by_id = any(JobRef.parse(ref).ids for ref in named)
    chosen = parse_select(api_values.optional("select", metric_choice, select) or "")
    shown = set()

    def jobs() -> Iterator[Job]:
        for job in listing.jobs([named] if refs else (), state, group):
            if replaced_too or by_id or job.host or job.id not in replaced:
                shown.add(job.id)
                yield job

    def scorers() -> Iterator[Job]:
        done = store.read(lambda reader: reader.ids("kind = 'eval' AND state = 'done'"))
        return listing.jobs([[job for job in done if job in shown or job not in replaced]])

    runs = compare(jobs(), scorers, time.time(), chosen)
    if not (chosen and runs):
        return runs
    names = dict.fromkeys(name for run in runs for name in (*run.metrics, *run.scores))
    if not find_name(chosen.metric, names):
        hint = suggest(chosen.metric, names)
        context.warn(f"No run has the metric '{chosen.metric}', so they are not ranked.{hint}")
    return runs
