"""Builds a report from the deck."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from gpudeck.common.errors import suggest
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values
from gpudeck.engine.lookup.job_ref import JobRef, Refs, flatten_refs
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.listing import Listing, States
from gpudeck.engine.lookup.other_logins import on_other_logins
from gpudeck.engine.lookup.selected_best import best_by
from gpudeck.engine.lookup.staleness import Staleness
from gpudeck.engine.model.having import ANYTHING, Having
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import metric_choice
from gpudeck.engine.model.report import Row
from gpudeck.engine.readers.metrics.best import parse_select
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.reports.comparison import Report, compare
from gpudeck.engine.store.queries import Reader
from gpudeck.engine.targets.job_source import FoundJob


def report(
    context: DeckContext,
    listing: Listing,
    refs: Sequence[Refs],
    state: States,
    group: str | None,
    select: str | None,
    replaced_too: bool,
    having: Having = ANYTHING,
    seen: Callable[[FoundJob, Job], None] | None = None,
) -> Report:
    """Compare the named jobs, without those that were replaced unless they are named by id.

    `seen` is shown each of them.
    """
    store, named = context.store, flatten_refs(refs)
    gone = on_other_logins(context.folder, lambda reader: list(reader.successors()))
    replaced = {
        *map(str, store.read(Reader.successors)),
        *(f"{j.host}:{j.record.id}" for j in gone),
    }
    replaced_too = api_values.switch("all", replaced_too)
    by_id = any(JobRef.parse(ref).ids for ref in named)
    chosen = parse_select(api_values.optional("select", metric_choice, select) or "")
    shown, asked = set[str](), [named] if refs else ()

    staleness = Staleness()

    def jobs() -> Iterator[Job]:
        others = listing.find.on_other_logins(asked, state, group, having=having)
        for found in chain(listing.found(asked, state, group, having=having), others):
            job = job_view(found, "whole", staleness)
            if job.ref not in shown and (replaced_too or by_id or job.ref not in replaced):
                shown.add(job.ref)
                if chosen and job.kind != "eval":
                    best = best_by(chosen, job, found)
                    job = job._replace(best=best or job.best)
                if seen:
                    seen(found, job)
                yield job

    def scorers() -> Iterator[Job]:
        here = listing.jobs([store.read(_evaluations)])
        done = chain(here, map(job_view, on_other_logins(context.folder, _evaluations)))
        return (job for job in done if job.ref in shown or job.ref not in replaced)

    runs = compare(jobs(), scorers, time.time(), chosen)
    if not (chosen and runs):
        return runs
    names = dict.fromkeys(name for run in runs for name in _metric_names(run))
    if not find_name(chosen.metric, names):
        hint = suggest(chosen.metric, names)
        context.warn(f"No run has the metric '{chosen.metric}', so they are not ranked.{hint}")
    return runs


def _evaluations(store: Reader) -> list[int]:
    return store.ids("kind = 'eval' AND state = 'done'")


def _metric_names(run: Row) -> list[str]:
    scores = (name for whole in run.scores for name in (whole, whole.rpartition("/")[2]))
    return [*run.metrics, *scores, *filter(None, [run.best and run.best.metric])]
