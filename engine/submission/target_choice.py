"""Chooses the target of a job that names none, and checks what reads differently on each."""

from collections.abc import Mapping
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.record import is_local
from gpudeck.engine.model.time_limits import has_two_parts, is_bare_number, minutes_or_seconds
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.targets.table import target_named


def default_target(values: Mapping[str, Any], settings: Settings) -> str:
    """Return the usual target or, for a job with an option of Slurm's, a Slurm one."""
    for_slurm = values.get("nodes", 1) > 1 or any(
        values.get(name) for name in ("partition", "sbatch", "continuations", "pack")
    )
    if not (for_slurm and settings.runs_locally and target_named("slurm").reaches_cluster()):
        return settings.target
    return next(iter(settings.targets)) if len(settings.targets) == 1 else "slurm"


def check_time_limit(written: object, target: str) -> None:
    """Refuse a `--time` that users of this target would read in two ways."""
    if is_local(target) and has_two_parts(written):
        problem = f"{written} may be hours or minutes. Write it like 90s, 1h30m or 01:30:00."
    elif not is_local(target) and is_bare_number(written):
        problem = minutes_or_seconds(written)
    else:
        return
    raise UserError(f"time: {problem}", key="time")
