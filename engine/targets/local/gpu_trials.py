"""Finds out whether a GPU is behind failures that give no cause, by running those jobs on another.

Bad points of a sweep also fail in a row on the one GPU that they keep freeing. So the GPU stays in
use until one of the very jobs that failed there has passed elsewhere.
"""

from __future__ import annotations

from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.probes.processes import boot_id
from gpudeck.engine.scheduling import blame
from gpudeck.engine.scheduling.inputs import Demand, Slot
from gpudeck.engine.scheduling.set_aside import FACT, Standing, standings_from, standings_to
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.local.strikes import (
    FREE,
    excuse_earlier,
    excused,
    keep_strikes,
    sound_gpus,
    stored_strikes,
    strike_of,
)

# A passing trouble, such as a share that was away, looks the same. So suspicion lasts only so long.
SUSPECTED_FOR = 3600.0
_ON_TRIAL = " may be at fault"


def try_elsewhere(store: Transaction, record: Record, result: Status, report: GpuReport) -> bool:
    """End a failed attempt if its GPU is under suspicion, and say whether that was so."""
    attempt, demand = record.attempt, Demand.of(record.spec)
    symptom = not blame.symptom_of(result) and blame.unexplained_symptom(result)
    slots = [Slot.of(gpu) for gpu in report.gpus if not gpu.left_out]
    labels = {slot.uuid: slot.label for slot in slots if demand.accepts(slot)}
    if not symptom or demand.gpus != 1 or len(labels) < 2 or attempt.uuids[0] not in labels:
        return False
    uuid, new = attempt.uuids[0], strike_of(record, result, symptom)
    new = new._replace(
        symptom=f"{new.program}: {symptom}", unexplained=True, disproved=bool(_on_trial(record))
    )
    strikes = [*stored_strikes(store), new]
    theirs = [s for s in strikes if s.symptom == new.symptom and uuid in s.uuids]
    since = theirs[0].time - theirs[0].seconds  # the program may have been broken after a success
    latest = [s for s in strikes if s.program == new.program and uuid in s.uuids][-blame.IN_A_ROW :]
    is_suspect = all(s.symptom == new.symptom for s in latest) and blame.suspect(new, strikes, ())
    sound = is_suspect and sound_gpus(store, new, since) & labels.keys()
    if not (sound and blame.is_guilty(uuid, new, strikes, sound, len(slots))):
        keep_strikes(store, strikes)
        return False
    ended = transitions.conclude(record, result)
    why = f"{ended.attempt.reason}; GPU {labels[uuid]}{_ON_TRIAL}"
    for strike in theirs[:-1]:
        if not strike.excused and strike.job != record.id:
            excuse_earlier(store, strike, why)
    for strike in theirs:
        if not strike.excused and strike.job == record.id:
            ended = excused(ended, strike.attempt, why, strike.may_restart)
    store.save(ended)
    keep_strikes(store, [s._replace(excused=True) if s in theirs else s for s in strikes])
    return True


def gpus_to_avoid(record: Record) -> tuple[str, ...]:
    """Return the GPU that a waiting job is to be tried away from, unless it names only that."""
    is_pinned = len(record.spec.options.gpu_ids or ()) == 1
    waits = record.attempts and _is_on_trial(record.attempt) and not is_pinned
    return tuple(record.attempt.uuids) if waits else ()


def note_success(store: Transaction, record: Record) -> None:
    """Set aside the GPU on which this job failed, if nothing has spoken for it since."""
    for uuid in _on_trial(record):
        strikes, standings = stored_strikes(store), standings_from(store.fact(FACT))
        innocent = {strike.symptom for strike in strikes if strike.disproved}
        theirs = [s for s in strikes if s.unexplained and s.excused and uuid in s.uuids]
        jobs = [strike.job for strike in theirs if strike.symptom not in innocent]
        if len(jobs) >= blame.IN_A_ROW and not standings.get(uuid, Standing()).reason:
            reason = f"{transitions.job_list(jobs)} failed there, and #{record.id} passed elsewhere"
            standings[uuid] = Standing(reason, boot_id(), until=store.now + SUSPECTED_FOR)
            store.set_aside(standings_to(standings))
            keep_strikes(store, [strike for strike in strikes if strike not in theirs])


def struck_gpus(store: Transaction) -> set[str]:
    """Return the GPUs on which a program has just failed several times in a row."""
    strikes = stored_strikes(store)
    latest = {s.symptom: s for s in strikes if s.unexplained and store.now - s.time < SUSPECTED_FOR}
    return {uuid for strike in latest.values() if (uuid := blame.suspect(strike, strikes, ()))}


def _on_trial(record: Record) -> set[str]:
    """Return the GPUs whose suspicion the job's latest attempt puts to the test."""
    suspects = {uuid for a in record.attempts[-2:-1] if _is_on_trial(a) for uuid in a.uuids}
    return suspects - set(record.attempt.uuids)


def _is_on_trial(attempt: AttemptRecord) -> bool:
    return (attempt.reason or "").endswith(_ON_TRIAL + FREE)
