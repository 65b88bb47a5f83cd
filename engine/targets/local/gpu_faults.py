"""Charges failures to the GPU or the driver that caused them, and queues those jobs again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.gpu import Gpu, GpuReport
from gpudeck.engine.probes.processes import boot_id
from gpudeck.engine.scheduling import blame
from gpudeck.engine.scheduling.blame import Strike
from gpudeck.engine.scheduling.set_aside import FACT, Standing, standings_from, standings_to
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.local.strikes import (
    MEMORY,
    excuse_earlier,
    excused,
    keep_strikes,
    may_restart,
    sound_gpus,
    stored_strikes,
    strike_of,
)


def may_be_the_gpus_fault(record: Record, result: Status) -> bool:
    """Say whether an attempt has failed on GPUs, and not for a cause that is surely its own."""
    if not record.attempt.uuids or record.stop:
        return False
    attempt = transitions.conclude(record, result).attempt
    return attempt.state == "failed" and attempt.cause not in blame.OWN_CAUSES


def charge(store: Transaction, record: Record, result: Status, report: GpuReport) -> bool:
    """End a failed attempt if a GPU or the driver is to blame, and say whether that was so."""
    standings = standings_from(store.fact(FACT))
    why = _told_by_driver(record, result, report, standings)
    why = why or _shown_by_jobs(store, record, result, report, standings)
    if why is None:
        return False
    ended = transitions.conclude(record, result)
    store.save(excused(ended, len(record.attempts), why, may_restart(record, result)))
    return True


def note_success(store: Transaction, record: Record) -> None:
    """Forget the failures on this attempt's GPUs that a success since then speaks against."""
    if strikes := stored_strikes(store):
        attempt = record.attempt
        kept = [
            strike
            for strike in strikes
            if strike.names_hardware
            or strike.disproved
            or strike.time > attempt.started_at
            or not set(strike.uuids) <= set(attempt.uuids)
        ]
        keep_strikes(store, kept)


def struck_gpus(store: Transaction) -> set[str]:
    """Return the GPUs under suspicion. Using others first shows whose fault a failure is."""
    strikes = stored_strikes(store)
    innocent = {strike.symptom for strike in strikes if strike.disproved}
    open_ = (s for s in strikes if not (s.excused or s.unexplained or s.symptom in innocent))
    return {uuid for strike in open_ for uuid in strike.uuids}


def keep_standings(store: Transaction, gpus: Sequence[Gpu]) -> None:
    """Store each fatal Xid, which the driver tells only once, and forget faults that are gone."""
    before = standings_from(store.fact(FACT))
    standings = dict(before)
    for gpu in gpus:
        standing = before.get(gpu.uuid, Standing())
        if gpu.fault and gpu.fault == gpu.xid:
            if not (standing.reason or gpu.fault in standing.accepted):
                standings[gpu.uuid] = Standing(f"it {gpu.fault}", boot_id())
        elif standing.accepted and not (gpu.fault or gpu.error):
            standings[gpu.uuid] = standing._replace(accepted=())
    if standings != before:
        store.set_aside(standings_to(standings))


def _told_by_driver(
    record: Record, result: Status, report: GpuReport, standings: dict[str, Standing]
) -> str | None:
    for gpu in report.gpus:
        if gpu.uuid in record.attempt.uuids:
            accepted = standings.get(gpu.uuid, Standing()).accepted
            if trouble := gpu.error or (gpu.fault not in accepted and gpu.fault):
                return f"GPU {gpu.label} {trouble}"
    # An upgrade spares a process that had begun, so a late failure must show that it is CUDA's.
    early = result.time - record.attempt.started_at < transitions.QUICK_FAILURE
    is_drivers = report.time and report.problem and (early or blame.symptom_of(result))
    return "the NVIDIA driver did not work" if is_drivers else None


def _shown_by_jobs(
    store: Transaction,
    record: Record,
    result: Status,
    report: GpuReport,
    standings: dict[str, Standing],
) -> str | None:
    """Note the failure, set aside or put back what it convicts or clears, and return the cause."""
    gpus = {gpu.uuid: gpu for gpu in report.gpus if not gpu.left_out}
    if (new := _strike(record, result, gpus)) is None:
        return None
    strikes = [*stored_strikes(store), new]
    blamed = [uuid for uuid, standing in standings.items() if standing.failure == new.symptom]
    doubted = [uuid for uuid, gpu in gpus.items() if gpu.ecc_errors or gpu.xid]
    guilty = next((uuid for uuid in blamed if uuid in new.uuids), None)
    suspect = guilty or blame.suspect(new, strikes, doubted)
    sound = sound_gpus(store, new, store.now - MEMORY) if blamed or suspect else ()
    facts = new, strikes, sound, len(gpus)
    if cleared := [uuid for uuid in blamed if blame.is_cleared(uuid, *facts)]:
        store.set_aside(standings_to({u: s for u, s in standings.items() if u not in cleared}))
        keep_strikes(store, [*strikes[:-1], new._replace(disproved=True)])
        return None
    if not (suspect in gpus and (guilty or blame.is_guilty(suspect, *facts))):
        keep_strikes(store, strikes)
        return None
    theirs = [
        s for s in strikes if suspect in s.uuids and s.symptom == new.symptom and not s.excused
    ]
    if not standings.get(suspect, Standing()).reason:
        jobs = transitions.job_list([strike.job for strike in theirs])
        standing = Standing(
            f"{jobs} failed there: {_evidence(record, result)}", boot_id(), new.symptom
        )
        store.set_aside(standings_to({**standings, suspect: standing}))
    why = f"GPU {gpus[suspect].label} fails its jobs"
    for strike in theirs[:-1]:
        excuse_earlier(store, strike, why)
    keep_strikes(store, [s._replace(excused=True) if s in theirs else s for s in strikes])
    return why


def _strike(record: Record, result: Status, gpus: Mapping[str, Gpu]) -> Strike | None:
    attempt, symptom = record.attempt, blame.symptom_of(result)
    modes = [gpus[uuid].compute_mode for uuid in attempt.uuids if uuid in gpus]
    # That is how an exclusive GPU turns away a job's second process.
    if symptom is None or ("busy or unavailable" in symptom and "exclusive" in modes):
        return None
    return strike_of(record, result, symptom)


def _evidence(record: Record, result: Status) -> str:
    evidence = result.summary.diagnosis and result.summary.diagnosis.evidence
    return (evidence or transitions.conclude(record, result).attempt.reason or "").strip()[:120]
