"""Marks the points of a sweep that ran with another config than their siblings."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from gpudeck.engine.daemon_step import DaemonStep, Pass
from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.state import outcome_of
from gpudeck.engine.snapshots.changes import listed
from gpudeck.engine.snapshots.inputs import InputComparer, Inputs
from gpudeck.engine.store.queries import NOT_REPLACED
from gpudeck.engine.store.writes import Transaction

_JUST_DONE = "id IN (SELECT job FROM ended) AND +state = 'done' AND sweep IS NOT NULL"
_STANDING = f"+state = 'done' AND {NOT_REPLACED}"


class SweepMarks(DaemonStep):
    """Compares each point that is done with the first success of its sweep that still stands.

    The store remembers which that is. Once it has been removed, replaced or run again, the next
    takes its place, and all points are compared anew.
    """

    def __init__(self) -> None:
        self._comparer = InputComparer()
        self._seen = 0  # the revision up to which the points have been compared

    def advance(self, this: Pass) -> None:
        if points := this.store.records(f"{_JUST_DONE} AND +revision > ?", self._seen):
            for point in points:
                with suppress(OSError, ValueError):  # damaged files must not stop the queue
                    self._compare(this.store, point)
            self._seen = this.store.seal()

    def forget(self) -> None:
        self._seen = 0

    def _compare(self, store: Transaction, point: Record) -> None:
        if _inputs_of(store, point) is None:
            return
        sweep, points = _sweep_of(point), [point]
        job, attempts = store.fact(sweep, (0, 0))
        firsts = store.records(f"id = ? AND attempt = ? AND {_STANDING}", job, attempts)
        if not firsts:
            made = point.spec.options.group if point.spec.key else point.submitted_at
            where = f"sweep = ? AND {'grp' if point.spec.key else 'submitted_at'} IS ?"
            named = store.records(f"{where} AND {_STANDING}", point.spec.sweep, made)
            points = [each for each in named if _sweep_of(each) == sweep]
            firsts = [each for each in points if outcome_of(each.state, each.reason) == "done"]
        for first in sorted(firsts, key=lambda each: each.ended_at or 0):
            if theirs := _inputs_of(store, first):
                store.set_fact(sweep, (first.id, len(first.attempts)))
                # The file that lists the points is edited to add one, and none of them reads it.
                theirs = theirs._replace(outputs=(*theirs.outputs, *_own_file(point)))
                for each in points:
                    self._mark(store, each, first.id, theirs)
                return

    def _mark(self, store: Transaction, point: Record, first: int, theirs: Inputs) -> None:
        if ours := _inputs_of(store, point):
            names = self._comparer.differing(ours, theirs)
            mark = f"ran with another {listed(names, 2)} than #{first}" if names else None
            reason = "; ".join(filter(None, (point.attempt.reason, mark))) or None
            if (current := store.record(point.id)) and current.reason != reason:
                store.put(current._replace(reason=reason))


def _inputs_of(store: Transaction, point: Record) -> Inputs | None:
    if point.spec.snapshot is None or not point.attempts:
        return None
    return Inputs.load(AttemptFolder.latest(store.deck, point), point.spec.snapshot[1])


def _sweep_of(point: Record) -> str:
    """Return a name that only a point's siblings share. A file's sweep spans its submissions."""
    spec = point.spec
    made = spec.options.group if spec.key else point.submitted_at
    return f"first of {json.dumps([spec.snapshot and spec.snapshot[0], spec.sweep, made])}"


def _own_file(point: Record) -> list[str]:
    """List the experiment file that a point is from, by its path in the project."""
    file, snapshot = point.spec.experiment.file, point.spec.snapshot
    return [os.path.relpath(file, snapshot[0])] if file and snapshot else []
