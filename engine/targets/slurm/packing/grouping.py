"""Decides which points share an allocation, and what it waits for. It does no I/O."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from gpudeck.engine.jobs.record import Record
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm.script import resources


def pack_key(record: Record, config: SlurmConfig) -> Hashable:
    """Return what the points of one pack have in common. Each may wait for a job of its own."""
    spec, options = record.spec, record.spec.options
    kin = spec.sweep or spec.needs, options.group, options.priority, spec.submitter
    return *kin, options.target, options.pack, *resources(options, config)


def in_turn(points: list[Record]) -> list[int]:
    """Order a pack's points. One that has been cut short goes first, and so gets the most time."""
    return [point.id for point in sorted(points, key=lambda point: not point.attempts)]


def after_any(parents: Mapping[str, str]) -> str:
    """Return a dependency on the end of these Slurm jobs, however they end.

    A pack's exit code says nothing of any one point, so each job looks at its parents itself.
    """
    return f"afterany:{':'.join(dict.fromkeys(parents.values()))}" if parents else ""
