"""Decides which waiting jobs go to Slurm now, and how. It does no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from gpudeck.common.units import plural
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.transitions import awaited_outside, job_list
from gpudeck.engine.model.state import ENDED, State
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm.packing.grouping import after_any, pack_key
from gpudeck.engine.targets.slurm.shape import submission_digest

NICE_STEP = 1000


class Batch(NamedTuple):
    """One call of sbatch: a job, or an array or a pack of them."""

    jobs: list[Record]
    nice: int
    parents: dict[str, str]  # the Slurm id of each job that Slurm is to wait for, by our id
    dependency: str
    at_once: int | None = None  # the most tasks of a script's array that may run


def nice_values(records: Mapping[int, Record]) -> dict[int, int]:
    """Return the nice value for each priority among the queued jobs.

    Users can only lower a job, so our highest stays as Slurm would rank it.
    """
    waiting = {r.spec.options.priority for r in records.values() if r.state == "queued"}
    return {p: rank * NICE_STEP for rank, p in enumerate(sorted(waiting, reverse=True))}


def plan_submissions(
    records: Mapping[int, Record],
    states: Mapping[int, State],
    configs: Mapping[str, SlurmConfig],
    array_limit: Callable[[Record], int],
) -> tuple[list[Batch], dict[int, str]]:
    """Return the batches to submit, and why each other job is kept back.

    `states` holds the states of the jobs' parents.
    """
    sent = {
        (r.spec.options.target, r.remote.token, r.remote.task) for r in records.values() if r.remote
    }
    load = Counter(target for target, *_ in sent)
    scripts = (record.spec.script for record in records.values() if record.remote)
    in_slurm = Counter(script.task.array for script in scripts if script and script.task)
    nice = nice_values(records)
    arrays: dict[object, Batch] = {}
    batches, reasons = [], {}
    unsent = [r for r in records.values() if r.state == "queued" and r.remote is None]
    unsent = [record for record in unsent if not record.spec.undrawn]
    for record in sorted(unsent, key=lambda r: (-r.spec.options.priority, r.id)):
        spec, target = record.spec, record.spec.options.target or ""
        if (config := configs.get(target)) is None:
            reasons[record.id] = f"its target, '{target}', is no longer in the settings"
            continue
        if outside := ", ".join(awaited_outside(record)):
            reasons[record.id] = f"after {outside}; the daemon on this host must then send it"
            continue
        pending = [p for p in spec.parents if states.get(p, "done") not in (*ENDED, "blocked")]
        ids = {
            p: r.remote.id for p in pending if (r := records.get(p)) and r.remote and r.remote.id
        }
        if unknown := [parent for parent in pending if parent not in ids]:
            local = any(parent not in records for parent in unknown)
            note = "; the daemon on this host must then send it to Slurm" if local else ""
            reasons[record.id] = f"after {job_list(pending)}{note}"
            continue
        parents = {str(parent): slurm_id for parent, slurm_id in ids.items()}
        if spec.options.pack and (pack := arrays.get(pack_key(record, config))):
            pack.jobs.append(record)
            pack.parents.update(parents)
            continue
        if config.max_jobs and load[target] >= config.max_jobs:
            reasons[record.id] = (
                f"'{target}' takes {config.max_jobs} of our jobs at once (max_jobs); "
                "the daemon on this host sends the next"
            )
            continue
        if spec.options.pack:
            load[target] += 1
            batches.append(Batch([record], nice[spec.options.priority], parents, ""))
            arrays[pack_key(record, config)] = batches[-1]
            continue
        task = spec.script and spec.script.task
        key = (
            (task and task.array) if spec.script else spec.sweep,
            record.submitted_at,
            spec.options.priority,
            submission_digest(record, config),
        )
        joins = key[0] and key in arrays and len(arrays[key].jobs) < array_limit(record)
        # Slurm keeps `%N` within one sbatch, so a later part gets what the earlier ones leave.
        at_once = task.limit - in_slurm[task.array] if task and task.limit else None
        if not joins and task and task.limit and (at_once or 0) <= 0:
            reasons[record.id] = f"its array runs {plural(task.limit, 'task')} at a time"
            continue
        load[target] += 1
        in_slurm[task.array if task else ""] += 1
        if joins:
            arrays[key].jobs.append(record)
            continue
        conditions = [
            f"{'afterok' if need.mode == 'done' else 'afterany'}:{':'.join(handed)}"
            for need in spec.needs
            if (handed := [ids[parent] for parent in need.jobs if parent in ids])
        ]
        if any(records[parent].spec.options.pack for parent in ids):
            conditions = [after_any(parents)]
        arrays[key] = Batch(
            [record], nice[spec.options.priority], parents, ",".join(conditions), at_once
        )
        batches.append(arrays[key])
    for index, batch in enumerate(batches):
        if batch.jobs[0].spec.options.pack:
            batches[index] = batch._replace(dependency=after_any(batch.parents))
    return batches, reasons
