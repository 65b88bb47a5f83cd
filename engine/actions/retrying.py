"""Decides what a retry runs: the present code or the frozen, from a checkpoint or from nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpudeck.engine.actions.present_code import PresentCode
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.path_claims import output_of
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.lookup.staleness import WITH_A_RESULT, Staleness
from gpudeck.engine.model.state import ENDED, STARTED
from gpudeck.engine.snapshots.changes import listed
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission.intake import Intake

_INTERRUPTIONS = ("time_limit", "preempted")  # no edit mends these


class Retry:
    """Prepares the retry of some jobs. `change` queues one, and `tell` says which code it runs."""

    def __init__(
        self,
        context: DeckContext,
        new_intake: Callable[[ShellEnvironment | None], Intake],
        records: Sequence[Record],
        *,
        fresh: bool,
        same_code: bool,
    ) -> None:
        deck, self._warn, self._store = context.folder, context.warn, context.store
        self._ids = {record.id for record in records}
        ended = [record for record in records if record.state in ENDED and record.spec.submitter]
        staleness, self._code = Staleness(), PresentCode(deck, new_intake)
        self._edits = {} if fresh else self._code.edits(ended)
        mended = (r for r in ended if r.id in self._edits and not _was_interrupted(r))
        self._code.prepare(ended if fresh else () if same_code else mended, fresh=fresh)
        # To go on from such a result would pass off the old weights as the new code's.
        self._afresh = {
            r.id: r
            for r in ended
            if r.state in WITH_A_RESULT and (fresh or staleness.of(deck, r.id, len(r.attempts)))
        }

    def overwritten(self) -> dict[int, int]:
        """Return, for each job that starts afresh, a later job whose output it would save over."""
        outputs = {job: output_of(record) for job, record in self._afresh.items()}
        if not any(outputs.values()):
            return {}
        states = (*WITH_A_RESULT, *STARTED)
        among = f"state IN ({', '.join('?' * len(states))})"
        others = self._store.read(lambda store: store.records(among, *states))
        started = (each for each in others if each.attempts and each.id not in self._ids)
        last = {output_of(each): each for each in sorted(started, key=_started_at)}
        return {
            job: last[output].id
            for job, output in outputs.items()
            if output and output in last
            if _started_at(last[output]) > _started_at(self._afresh[job])
        }

    def change(self, record: Record, store: Transaction) -> Record:
        retried = transitions.retry(record)
        if record.id in self._afresh:
            retried = retried._replace(first_attempt=len(record.attempts) + 1)
        return self._code.give(retried, store)

    def tell(self, retried: Sequence[int]) -> None:
        edited = [job for job in retried if job in self._edits]
        for renewed, words in (
            (True, "the present code, as {} changed. --same-code keeps the old."),
            (False, "the old code, though {} changed. To run your edit, retry with --fresh."),
        ):
            if jobs := [job for job in edited if (job in self._code) == renewed]:
                names = listed((name for job in jobs for name in self._edits[job]), 3)
                self._warn(f"{transitions.job_list(jobs)} will run {words.format(names)}")


def _started_at(record: Record) -> float:
    return record.attempt.started_at if record.attempts else 0


def _was_interrupted(record: Record) -> bool:
    """Say whether a job was cut short, and so should go on with the code that it began with."""
    return record.state == "lost" or bool(
        record.attempts and record.attempt.cause in _INTERRUPTIONS
    )
