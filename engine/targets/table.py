"""The kinds of target. A new one is a folder here, and a line in `TARGETS`."""

from gpudeck.engine.jobs.record import LOCAL, is_local
from gpudeck.engine.targets.base import Target
from gpudeck.engine.targets.local.target import LocalTarget
from gpudeck.engine.targets.slurm.target import SlurmTarget

# The daemon takes them in this order, so a cluster job's end can start a local job at once.
TARGETS: dict[str, Target] = {"slurm": SlurmTarget(), LOCAL: LocalTarget()}


def target_named(name: str | None) -> Target:
    """Return the kind of target that a job's `target` option names."""
    return TARGETS[LOCAL if is_local(name) else "slurm"]
