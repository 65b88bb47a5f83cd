"""Finds the deck that knows a file's jobs, which may be another login node's."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpudeck.common.errors import UserError
from gpudeck.engine.experiments.plan import PlannedJob
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup import visits
from gpudeck.engine.store.queries import Reader
from gpudeck.engine.submission.intake import Intake


@contextmanager
def intake_for(intake: Intake, jobs: Sequence[PlannedJob]) -> Iterator[Intake]:
    """Yield an intake on the deck that has these jobs, so that none of them runs twice."""
    own, keys = intake.store.deck, json.dumps([job.key for job in jobs])

    def earlier(store: Reader) -> list[Record]:
        return store.records("key IN (SELECT value FROM json_each(?))", keys)

    known = {deck: visits.cluster_jobs(deck, earlier) for deck in visits.shared_decks(own)}
    if not any(known.values()):
        yield intake
        return
    known[own] = intake.store.read(earlier)
    if (deck := _choose(known)) == own:
        yield intake
        return
    with visits.visit(deck, intake.warn, [record.id for record in known[deck]]) as context:
        yield Intake(context.store, intake.settings, intake.warn, intake.submitter)


def _choose(known: dict[DeckFolder, list[Record]]) -> DeckFolder:
    """Return the deck with the newest job, unless it lacks one that another has."""
    deck = max(known, key=lambda d: max((r.submitted_at for r in known[d]), default=0))
    keys = {record.spec.key for record in known[deck]}
    for other, records in known.items():
        if missing := [record for record in records if record.spec.key not in keys]:
            raise UserError(
                f"'{known[deck][0].spec.options.name}' was queued from {deck.host}, and "
                f"'{missing[0].spec.options.name}' from {other.host}. Submit their files one at a "
                f"time, or forget the second with `gpudeck rm {other.host}:{missing[0].id}`."
            )
    return deck
