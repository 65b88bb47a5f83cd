"""Decides what must change in Slurm after a user has changed a job. It does no I/O."""

from __future__ import annotations

from collections.abc import Mapping

from gpudeck.engine.jobs.record import LOCAL, Record
from gpudeck.engine.model.state import ENDED, STARTED, WAITING
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm.messages import CANCEL, FieldChange
from gpudeck.engine.targets.slurm.shape import submission_digest
from gpudeck.engine.targets.slurm.tracking import lost_a_parent


def is_outdated(record: Record, config: SlurmConfig | None, records: Mapping[int, Record]) -> bool:
    """Say whether a job's submission no longer fits the job, and must be withdrawn."""
    assert record.remote is not None
    if record.state in STARTED:
        return False
    if record.state in (*ENDED, "blocked") or record.spec.options.target == LOCAL:
        return True
    if record.state == "held" and config and config.max_jobs:  # it would take another's place
        return True
    if lost_a_parent(record, records.get):
        return True
    return config is not None and submission_digest(record, config) != record.remote.shape


def change_for(record: Record, nice_values: Mapping[int, int]) -> FieldChange | None:
    """Return the next change that Slurm must make to a job, if there is one."""
    assert record.remote is not None
    remote = record.remote
    if (remote.withdrawn and record.state not in STARTED) or record.stop == "cancel":
        return None if remote.cancelled else CANCEL  # it is forgotten once Slurm shows it as over
    if record.state in WAITING and remote.held != (record.state == "held"):
        return FieldChange("held", not remote.held)
    ours = nice_values.get(record.spec.options.priority)
    nice = remote.nice if ours is None else remote.own_nice + ours
    return FieldChange("nice", nice) if record.state == "queued" and nice != remote.nice else None
