"""Says where jobs can run: on which targets and clusters, and in which environments."""

from __future__ import annotations

import os

from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values, venvs
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.settings.targets import target_names
from gpudeck.engine.store.queries import FOR_CLUSTER
from gpudeck.engine.targets.table import TARGETS


def uses_cluster(context: DeckContext) -> bool:
    """Say whether jobs go to a cluster by default, or some are on their way to one."""
    by_default = not context.settings.runs_locally
    return by_default or context.store.read(lambda store: store.any(FOR_CLUSTER))


def reaches_cluster() -> bool:
    """Say whether this shell has the commands of a cluster."""
    return any(target.reaches_cluster() for target in TARGETS.values())


def cluster(context: DeckContext, wait: float) -> Cluster:
    """Return the nodes of the first target that has any."""
    wait = api_values.parsed("wait", api_values.seconds, wait)
    views = (target.cluster(context.store, wait) for target in TARGETS.values())
    return next(filter(None, views), Cluster())


def partitions() -> list[str]:
    """List the partitions of the clusters that this shell reaches."""
    return [name for target in TARGETS.values() for name in target.partitions()]


def targets(settings: Settings) -> list[str]:
    """List the names that `--target` takes."""
    return target_names(settings.targets)


def environments(settings: Settings) -> list[str]:
    """List the names that `--venv` takes."""
    return [*settings.venvs, *venvs.conda_environments(os.environ)]
