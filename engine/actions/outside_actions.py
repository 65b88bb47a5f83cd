"""Cancels, holds and releases jobs that gpudeck did not start, with one call to their source."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpudeck.engine.actions.control import report_refusals
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.job_ref import JobRef, Ref, Refs, flatten_refs
from gpudeck.engine.lookup.job_view import job_view
from gpudeck.engine.lookup.selection import JobFinder
from gpudeck.engine.lookup.sources import job_sources, read_again
from gpudeck.engine.model.job import Job
from gpudeck.engine.targets.job_source import ANY_AGE, Action

# The same states allow an action as for a job of our own.
_RULES: dict[Action, Callable[[Record], Record]] = {
    "cancel": lambda record: transitions.stop(record, "cancel", 0),
    "hold": transitions.hold,
    "release": transitions.release,
}


def act_outside(
    find: JobFinder, context: DeckContext, action: Action, jobs: Sequence[Refs]
) -> tuple[list[Ref], list[Job]]:
    """Act on the named jobs whose source can. Return the other refs, and the changed jobs."""
    named = [(ref, JobRef.parse(ref).source) for ref in flatten_refs(jobs)]
    sources = job_sources(context.folder) if any(name for _, name in named) else {}
    able = {name: source for name, source in sources.items() if action in source.actions}
    rest = [ref for ref, name in named if name not in able]
    _, found = find.by_source([ref for ref, name in named if name in able])
    chosen, refusals = [], []
    for job in found:
        try:
            _RULES[action](job.record)
            chosen.append(job)
        except transitions.Refused as refusal:
            refusals.append(f"{job.name} {refusal}.")
    report_refusals(refusals, bool(chosen or rest), context.warn)
    for name, source in able.items():
        if records := [job.record for job in chosen if job.host == name]:
            source.change(action, records)
    return rest, [job_view(job, None) for job in read_again(context.folder, chosen, ANY_AGE)]
