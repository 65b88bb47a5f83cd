"""Says whether a shell has a Slurm to talk to, and which optional features that Slurm lacks."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from gpudeck.engine.jobs.commands import which

if TYPE_CHECKING:
    from gpudeck.engine.model.finding import Verdict

_USUAL_SETTINGS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf")


def has_slurm(environment: Mapping[str, str]) -> bool:
    """Say whether sbatch is on the path, and is more than a package that nobody has set up."""
    if (sbatch := which("sbatch", "/", environment)) is None:
        return False
    told = environment.get("SLURM_CONF") or environment.get("SLURM_CONF_SERVER")
    packaged = os.path.dirname(sbatch) in ("/usr/bin", "/bin")
    return bool(told) or not packaged or any(map(os.path.exists, _USUAL_SETTINGS))


def optional_features() -> Iterator[Verdict]:
    """Check accounting, and steps beside a running job."""
    from gpudeck.engine.targets.slurm.accounting import accounted
    from gpudeck.engine.targets.slurm.client import SlurmError

    try:
        accounted(os.environ, since=time.time() - 1)
        yield "ok", "Slurm keeps accounts of ended jobs", None
    except SlurmError as error:
        lost = "`ls --since` lacks the plain jobs that Slurm's queue has forgotten."
        yield "warning", f"Slurm's accounting cannot be read: {error}", f"{lost} The rest works."
    refusal, tried = _try_a_step()
    if refusal:
        lost = "`attach` and `stack` on Slurm, and the GPUs and memory of a plain job, need it."
        yield "warning", f"srun --overlap does not work: {refusal}", f"{lost} The rest works."
    else:
        yield (
            "ok",
            "srun --overlap " + ("works" if tried else "exists; no job runs to try it"),
            None,
        )


def _try_a_step() -> tuple[str | None, bool]:
    """Return why a step beside a job fails, if it does, and whether one was tried."""
    from gpudeck.common.errors import UserError
    from gpudeck.engine.targets.slurm import queries, steps
    from gpudeck.engine.targets.slurm.client import SlurmError, call

    try:
        jobs = queries.parse_squeue(call(queries.squeue_command(), os.environ, timeout=20))
    except SlurmError:
        jobs = {}
    if running := next((job for job in jobs.values() if job.state == "RUNNING"), None):
        try:
            steps.run_inside(running, ["true"], timeout=30)
        except UserError as error:
            return str(error).removesuffix("."), True
        return None, True
    return None if steps.can_overlap() else "this srun does not have it", False
