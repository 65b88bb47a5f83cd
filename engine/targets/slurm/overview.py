"""Passes the daemon's view of the cluster to consoles, which never ask Slurm themselves."""

from __future__ import annotations

import json
import os
import time

from gpudeck.common.files import write_atomic
from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.store.adopted_settings import adopt_settings
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.watchers import is_watched, mark_watched

RECENT = 300.0

_published: dict[DeckFolder, Cluster] = {}


def watch(store: Store, wait: float) -> Cluster:
    """Return the daemon's view of the cluster, waiting up to `wait` seconds for a recent one.

    Asking keeps the daemon looking, even with no jobs of ours.
    """
    deck, deadline = store.deck, time.monotonic() + wait
    attended = is_watched(deck, "cluster")
    mark_watched(deck, "cluster")
    if not (attended and wake.running_daemon(deck)):
        store.write(_adopt_cluster_and_settings)
        wake.ensure_daemon(deck, unless_stopped=attended)
    while True:
        data = read_json(deck.runtime("cluster.json"))
        cluster = Cluster.from_json(data) if data else Cluster()
        recent = cluster.time is not None and time.time() - cluster.time < RECENT
        if recent or cluster.problem or time.monotonic() >= deadline:
            return cluster
        time.sleep(0.1)


def _adopt_cluster_and_settings(store: Transaction) -> None:
    from gpudeck.engine.targets.slurm.checks import adopt_cluster

    adopt_cluster(store, os.environ)
    adopt_settings(store, lambda message: None)


def publish(deck: DeckFolder, cluster: Cluster) -> None:
    """Write the daemon's view of the cluster for consoles, if it has changed."""
    if _published.get(deck, Cluster()) != cluster:
        write_atomic(deck.runtime("cluster.json"), json.dumps(cluster.to_json()))
        _published[deck] = cluster
