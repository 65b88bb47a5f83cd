"""Runs the process that gives trials their values, for as long as some trial waits for them.

It looks at the deck whenever the daemon writes to its input, and ends when that is closed. It
knows nothing that the jobs do not say, so it may be killed at any moment.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.jobs.trial_scores import Score, score_of, select_of
from gpudeck.engine.model.state import ENDED, outcome_of
from gpudeck.engine.model.trial import UNDRAWN, Trial, Value
from gpudeck.engine.search.filling import Filler
from gpudeck.engine.search.history import TrialJobs, by_trial, is_due, to_draw
from gpudeck.engine.search.settings import missing_optuna
from gpudeck.engine.settings.config_file import load_settings, settings_path
from gpudeck.engine.store.queries import NOT_REPLACED, Reader, in_ids
from gpudeck.engine.store.searches import end_search, hold_search
from gpudeck.engine.store.store import Store, StoreError
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.backends import check_backend
from gpudeck.engine.wake import wake

if TYPE_CHECKING:
    from gpudeck.engine.search.sampling import Observation

MOST_REFUSED = 20  # settings in a row that a backend's check turns down


def main() -> None:
    chooser = Chooser(Store(DeckFolder(*sys.argv[1:])))
    while os.read(0, 1 << 16):
        while chooser.look():
            pass


class Chooser:
    """Draws the trials that are due, in every search of a deck."""

    def __init__(self, store: Store) -> None:
        self._store, self._deck = store, store.deck
        self._records: dict[tuple[int, int], Record] = {}  # by id and revision
        self._scores: dict[tuple[int, int, str | None], Score | None] = {}
        self._checks: dict[Any, Any] = {}

    def look(self) -> bool:
        """Draw what is due, and say whether that changed any job."""
        changed = False
        for search, records in self._store.read(self._searches).items():
            try:
                changed |= self._advance(records)
            except StoreError:  # the daemon starts us again
                raise SystemExit(1) from None
            except Exception as error:  # one search must not stop the others
                if not isinstance(error, UserError):
                    traceback.print_exc()
                why = f"held, as its values could not be chosen: {error}"
                self._store.write(partial(hold_search, search=search, why=why))
        if changed:
            wake(self._deck)
        return changed

    def _searches(self, store: Reader) -> dict[str, list[Record]]:
        """Return the jobs of each search that has one waiting for its values."""
        known, self._records = self._records, {}

        def read(where: str, *args: object) -> list[Record]:
            rows = store.select("id, revision", where, *args)
            new = {job: revision for job, revision in rows if (job, revision) not in known}
            known.update({(r.id, new[r.id]): r for r in store.records(in_ids(new))})
            self._records.update({row: known[row] for row in rows})
            return [known[row] for row in rows]

        due = read("state = 'queued' AND reason = ?", UNDRAWN)
        searches = dict.fromkeys(t.search for r in due if (t := r.spec.experiment.trial))
        where = f"sweep IS NOT NULL AND instr(record, ?) AND {NOT_REPLACED}"
        return {
            search: [record for record in read(where, search) if record.spec.experiment.trial]
            for search in searches
        }

    def _advance(self, records: Sequence[Record]) -> bool:
        trials = by_trial(records)
        changes: list[tuple[Record, Spec]] = []
        for each in trials:  # followers that were queued again, after their trial was drawn
            if each.trial.values is not None:
                changes += self._filled(list(filter(is_due, each.followers)), each.trial.values)
        if due := list(to_draw(trials)):
            changes += self._draw(due, trials)
        elif not changes and (orphans := _orphans(records, trials)):
            raise UserError(f"the trial that #{orphans[0].id} follows has been removed.")
        return bool(changes) and self._store.write(partial(_commit, changes))

    def _draw(self, due: list[TrialJobs], trials: list[TrialJobs]) -> list[tuple[Record, Spec]]:
        if problem := missing_optuna():
            raise UserError(problem)
        from gpudeck.engine.search.sampling import Observation, proposals

        search, changes = due[0].trial, []
        if scorer := due[0].scorer(search.judge):
            search = search._replace(select=select_of(scorer))
        known = list(filter(None, (self._observed(each, search) for each in trials)))
        taken = {_setting(each.trial.values) for each in trials if each.trial.values}
        for each in due:
            refusals: list[UserError] = []
            for values in proposals(each.trial, known):
                if _setting(values) in taken:
                    continue
                taken.add(_setting(values))
                try:
                    changes += self._filled([each.job, *each.followers], values)
                except UserError as error:
                    refusals.append(error)
                    if len(refusals) >= MOST_REFUSED:
                        raise
                else:
                    known.append(Observation(values, "open"))
                    break
            else:
                if refusals and not changes:
                    raise refusals[-1]
                if not changes:
                    why = "every setting has been tried"
                    self._store.write(
                        partial(end_search, search=search.search, why=why, drawn=False)
                    )
                break
        return changes

    def _observed(self, jobs: TrialJobs, search: Trial) -> Observation | None:
        """Return what a trial says of its values. One that was cancelled or lost says nothing."""
        from gpudeck.engine.search.sampling import Observation

        if (values := jobs.values) is None or not (scorer := jobs.scorer(search.judge)):
            return None
        if jobs.is_open(search.judge):
            return Observation(values, "open")
        outcomes = {outcome_of(each.state, each.reason) for each in (jobs.job, scorer)}
        if outcomes & {"failed", "diverged"}:
            return Observation(values, "failed")
        if scorer.state not in ("done", "pruned"):
            return None
        if (key := (scorer.id, len(scorer.attempts), search.select)) not in self._scores:
            self._scores[key] = score_of(self._deck, scorer, search.select)
        if (score := self._scores[key]) is None:
            return Observation(values, "failed") if jobs.job.attempts else None
        if scorer.state == "done":
            return Observation(values, "scored", score.cost)
        # In tenths, so that the few steps made while a run was being stopped count for nothing.
        share = (scorer.progress and scorer.progress.fraction) or 0
        return Observation(values, "pruned", score.cost, int(share * 10))

    def _filled(
        self, records: Sequence[Record], values: Mapping[str, Value]
    ) -> list[tuple[Record, Spec]]:
        return [
            (record, self._checked(Filler(record.spec.experiment, values).spec(record.spec)))
            for record in records
            if record.spec.undrawn and record.state not in ENDED
        ]

    def _checked(self, spec: Spec) -> Spec:
        """Put a backend job through the check that gives it its defaults and its parameters."""
        if spec.backend is None:
            return spec
        assert spec.submitter
        os.environ.update(ShellEnvironment.load(self._deck, spec.submitter).environment)
        path = self._store.read(lambda store: store.fact("settings")) or settings_path()
        settings = load_settings(path, self._deck.last_settings)

        def expected(path: str) -> bool:
            return bool(spec.needs) and not os.path.exists(path)

        return check_backend(spec, settings, expected, lambda message: None, self._checks)[0]


def _orphans(records: Sequence[Record], trials: Sequence[TrialJobs]) -> list[Record]:
    placed = {job.id for each in trials for job in (each.job, *each.followers)}
    return [record for record in records if is_due(record) and record.id not in placed]


def _setting(values: Mapping[str, Value]) -> str:
    return repr(sorted((name, word) for name, (word, _) in values.items()))


def _commit(changes: Sequence[tuple[Record, Spec]], store: Transaction) -> bool:
    """Store the values, unless any of the jobs has changed since they were chosen."""
    current = [store.record(record.id) for record, _ in changes]
    pairs = list(zip(current, changes, strict=True))
    if all(now and (now.spec, now.state) == (was.spec, was.state) for now, (was, _) in pairs):
        store.save_all(now._replace(spec=spec) for now, (_, spec) in pairs if now)
    return True
