"""Gives the view of the cluster: the daemon's to consoles, and a new one to a command."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping

from gpudeck.common.files import write_atomic
from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.store.adopted_settings import adopt_settings
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.targets.slurm import queries
from gpudeck.engine.targets.slurm.access import within_reach
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.plain import listing
from gpudeck.engine.targets.slurm.site_rules import SiteRules, ask_rules
from gpudeck.engine.watchers import is_watched, mark_watched

FRESH = 2.0  # seconds

_published: dict[DeckFolder, Cluster] = {}


def watch(store: Store, wait: float) -> Cluster:
    """Return the last view of the cluster, and keep the daemon looking, even with no jobs of ours.

    Whoever can `wait` asks Slurm instead, unless that view is from just now.
    """
    deck = store.deck
    if wait:
        return _ask(deck, wait)
    attended = is_watched(deck, "cluster")
    mark_watched(deck, "cluster")
    if not (attended and wake.running_daemon(deck)):
        store.write(_adopt_cluster_and_settings)
        wake.ensure_daemon(deck, unless_stopped=attended)
    return _last_view(deck)


def survey(environment: Mapping[str, str], timeout: float) -> tuple[Cluster, SiteRules]:
    """Ask Slurm for its GPUs and its rules, and count those that this user can get."""
    now = time.time()
    nodes = queries.parse_sinfo(call(queries.sinfo_command(), environment, timeout=timeout))
    rules = ask_rules(environment)
    return Cluster(now, within_reach(nodes, rules)), rules


def _ask(deck: DeckFolder, timeout: float) -> Cluster:
    cluster = _last_view(deck)
    if time.time() - (cluster.time or 0) > FRESH:
        try:
            cluster = survey(os.environ, timeout)[0]
        except SlurmError as error:
            return cluster._replace(problem=str(error))
        publish(deck, cluster)
        if listing.version(deck) is None:  # from now on, this deck knows that it has a cluster
            listing.write(deck, listing.Listing())
    return cluster


def _last_view(deck: DeckFolder) -> Cluster:
    data = read_json(deck.runtime("cluster.json"))
    return Cluster.from_json(data) if data else Cluster()


def _adopt_cluster_and_settings(store: Transaction) -> None:
    from gpudeck.engine.targets.slurm.checks import adopt_cluster

    adopt_cluster(store, os.environ)
    adopt_settings(store, lambda message: None)


def publish(deck: DeckFolder, cluster: Cluster) -> None:
    """Write a view of the cluster for consoles, if it has changed."""
    if _published.get(deck, Cluster()) != cluster:
        write_atomic(deck.runtime("cluster.json"), json.dumps(cluster.to_json()))
        _published[deck] = cluster
