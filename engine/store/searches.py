"""Holds or ends a search for what its trials have come to."""

from __future__ import annotations

from itertools import takewhile

from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.trial_scores import score_of, select_of, summary_of
from gpudeck.engine.model.run import CAUSE_WORDS
from gpudeck.engine.model.state import WAITING, outcome_of
from gpudeck.engine.model.trial import NOT_RUN, Trial
from gpudeck.engine.store.queries import NOT_REPLACED, in_states
from gpudeck.engine.store.writes import Transaction

FIRST_FAILURES_TO_HOLD = 3
# Once a trial has succeeded, the fault more likely lies with the values, which the search avoids.
LATER_FAILURES_TO_HOLD = 6
UNSCORED_TO_HOLD = 2
_MOST_NAMED = 12
_OF_SEARCH = "sweep IS NOT NULL AND instr(record, ?)"


def after_trial(store: Transaction, record: Record, trial: Trial) -> None:
    """Draw the consequences of the end of a trial, or of a job that follows one."""
    if record.state == "pruned":
        later = _waiting(store, trial.search, "blocked")
        why = f"it follows #{record.id}, which was pruned"
        _prune(store, [job for job, own in later if own.number == trial.number], why)
    elif record.state == "failed":
        _hold_if_failing(store, record, trial)
    elif outcome_of(record.state, record.reason) == "done" and (
        record.spec.sweep == trial.judge if trial.judge else not trial.follower
    ):
        _take_score(store, record, trial)


def _take_score(store: Transaction, record: Record, trial: Trial) -> None:
    """Go by the metric of the jobs to come, which may have been changed while this one ran."""
    where = f"sweep = ? AND {in_states(WAITING)} AND {_OF_SEARCH}"
    waiting = store.ids(where, record.spec.sweep, trial.search)
    if not (last := waiting and store.record(waiting[-1])):
        return
    trial = trial._replace(select=select_of(last))
    if (score := score_of(store.deck, record, trial.select)) is None:
        if trial.needs_scores:
            _hold_if_unscored(store, record, trial)
    elif trial.target is not None and score.cost <= score._replace(value=trial.target).cost:
        end_search(store, trial.search, f"#{record.id} reached the target", drawn=True)


def hold_search(store: Transaction, search: str, why: str) -> None:
    """Hold the queued jobs of a search."""
    queued = _waiting(store, search, "queued")
    store.save_all(transitions.hold(job, why, by="sweep") for job, _ in queued)


def end_search(store: Transaction, search: str, why: str, drawn: bool) -> None:
    """End the trials that have not started; without `drawn`, only those that have no values."""
    waiting = _waiting(store, search)
    unstarted = {
        own.number
        for job, own in waiting
        if not (own.follower or job.attempts) and (drawn or own.values is None)
    }
    _prune(store, [job for job, own in waiting if own.number in unstarted], f"{NOT_RUN} {why}")


def _waiting(store: Transaction, search: str, state: str = "") -> list[tuple[Record, Trial]]:
    found = store.records(
        f"{in_states(WAITING)} AND ? IN ('', state) AND {_OF_SEARCH}", state, search
    )
    return [(job, job.spec.experiment.trial) for job in found if job.spec.experiment.trial]


def _prune(store: Transaction, jobs: list[Record], why: str) -> None:
    store.save_all(transitions.stop(job, "prune", store.now)._replace(reason=why) for job in jobs)


def _ended(store: Transaction, like: Record, trial: Trial) -> list[tuple[float, int, str]]:
    """List the end, id and state of the jobs of this one's sweep that ran, the latest first."""
    states = in_states(("done", "pruned", "failed"))
    where = f"sweep = ? AND {states} AND attempt > 0 AND {_OF_SEARCH} AND {NOT_REPLACED}"
    return sorted(store.select("ended_at, id, state", where, like.spec.sweep, trial.search))[::-1]


def _hold_if_failing(store: Transaction, record: Record, trial: Trial) -> None:
    if (cause := transitions.quick_failure(record)) is None:
        return
    ended = _ended(store, record, trial)
    jobs = filter(None, (store.record(job) for _, job, _ in ended))
    streak = [job.id for job in takewhile(lambda j: transitions.quick_failure(j) == cause, jobs)]
    worked = any(state != "failed" for _, _, state in ended)
    # A multiple, so that a search which the user has released gets as many chances again.
    if streak and len(streak) % (LATER_FAILURES_TO_HOLD if worked else FIRST_FAILURES_TO_HOLD) == 0:
        why = f"held, as {transitions.job_list(streak)} soon failed: {CAUSE_WORDS.get(cause)}"
        hold_search(store, trial.search, why)


def _hold_if_unscored(store: Transaction, record: Record, trial: Trial) -> None:
    unscored = []
    for job in filter(None, (store.record(job) for _, job, _ in _ended(store, record, trial))):
        if score_of(store.deck, job, trial.select):
            return
        if outcome_of(job.state, job.reason) == "done":
            unscored.append(job)
    if len(unscored) % UNSCORED_TO_HOLD:
        return
    names = sorted({name for job in unscored for name in summary_of(store.deck, job).metrics})
    printed = ", ".join(names[:_MOST_NAMED]) + (" and more" if names[_MOST_NAMED:] else "")
    wanted = trial.select.rpartition(":")[0] if trial.select else "a loss"
    hold_search(
        store,
        trial.search,
        f"held, as {transitions.job_list([job.id for job in unscored])} never printed {wanted}. "
        + (f"They printed {printed}; `select` one" if names else "They printed no metric"),
    )
