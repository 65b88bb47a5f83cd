"""The named targets in the settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpudeck.common import options as o
from gpudeck.common.errors import UserError, suggest
from gpudeck.engine.jobs.record import LOCAL
from gpudeck.engine.model.time_limits import parse_time_limit


class SlurmConfig(o.Values):
    """Holds the settings of one Slurm target."""

    type: str = o.option(o.choice("slurm"), "The kind of target", "slurm")
    partition: str | None = o.option(o.text, "The default partition")
    account: str | None = o.option(o.text, "The account to charge")
    qos: str | None = o.option(o.text, "The quality of service")
    constraint: str | None = o.option(o.text, "The node features to ask for")
    gres: str = o.option(
        o.choice("gres", "gpus-per-node", "gpus", "none"),
        "The sbatch flag that asks for GPUs: gres, gpus-per-node, gpus or none",
        "gres",
    )
    time: float | None = o.option(parse_time_limit, "The time limit of a job that has none")
    setup: tuple[str, ...] = o.option(
        o.text, "Bash lines that run before each job; if one fails, so does the job", repeat=True
    )
    sbatch: tuple[str, ...] = o.option(o.text, "More sbatch options", repeat=True)
    max_jobs: int | None = o.option(
        o.at_least(1), "The most jobs to have in Slurm at once; the rest are sent in turn"
    )
    poll: float = o.option(o.at_least(1, o.duration), "How often to ask Slurm", 60.0)
    warning: float = o.option(
        o.duration, "The time that a job gets to save before its time limit", 120.0
    )
    prefetch: bool = o.option(
        o.flag,
        "Download Hub models and data when a backend job is queued, and run it offline",
        False,
    )


def target_names(targets: Mapping[str, object]) -> list[str]:
    """List the names that `--target` takes. The first two need no entry in the settings."""
    return list(dict.fromkeys((LOCAL, "slurm", *targets)))


def target_config(targets: Mapping[str, Mapping[str, Any]], name: str) -> SlurmConfig:
    """Return the settings of a target other than this machine."""
    if name not in targets and name != "slurm":
        hint = suggest(name, target_names(targets))
        raise UserError(f"There is no target '{name}'.{hint}", key="target")
    return o.build(SlurmConfig, targets.get(name, {}))
