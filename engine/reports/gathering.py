"""Builds a report from the deck."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence

from gpudeck.common.errors import suggest
from gpudeck.engine.deck import Deck
from gpudeck.engine.model.job import Job
from gpudeck.engine.readers.metrics.best import parse_select
from gpudeck.engine.readers.metrics.names import find_name
from gpudeck.engine.reports.comparison import Row, compare
from gpudeck.engine.store.queries import Reader


def report(
    deck: Deck,
    refs: Sequence[str] = (),
    *,
    state: str | Iterable[str] | None = None,
    group: str | None = None,
    select: str | None = None,
    replaced_too: bool = False,
) -> Sequence[Row]:
    """Jobs that a later `submit` replaced are left out, unless they are named by id."""
    store = deck.intake().store
    replaced = set(store.read(Reader.successors))
    by_id = any(ref.replace("-", "").isdecimal() for ref in refs)
    chosen, shown = parse_select(select or ""), set()

    def jobs() -> Iterator[Job]:
        for job in deck.iter_jobs(*refs, state=state, group=group):
            if replaced_too or by_id or job.host or job.id not in replaced:
                shown.add(job.id)
                yield job

    def scorers() -> Iterator[Job]:
        done = store.read(lambda reader: reader.ids("kind = 'eval' AND state = 'done'"))
        return deck.iter_jobs([job for job in done if job in shown or job not in replaced])

    runs = compare(jobs(), scorers, time.time(), chosen)
    if not (chosen and runs):
        return runs
    names = dict.fromkeys(name for run in runs for name in (*run.metrics, *run.scores))
    if not find_name(chosen.metric, names):
        hint = suggest(chosen.metric, names)
        deck.warn(f"No run has the metric '{chosen.metric}', so they are not ranked.{hint}")
    return runs
