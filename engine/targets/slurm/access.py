"""Narrows the cluster's GPUs to those that this user can get. It asks nothing of Slurm."""

from __future__ import annotations

import grp
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby

from gpudeck.engine.model.cluster import Stock
from gpudeck.engine.targets.slurm.limits import described
from gpudeck.engine.targets.slurm.site_rules import SiteRules

_ON_GPUS = ("GrpTRES", "MaxTRESPU", "MaxTRESPA")
_ON_JOBS = ("GrpJobs", "MaxJobs", "MaxJobsPU", "MaxJobsPA")
_NO_LIMIT = (1 << 30, "")


def within_reach(nodes: Iterable[Stock], rules: SiteRules) -> tuple[Stock, ...]:
    """Leave out the partitions that are closed to the user, and bar what limits keep from them."""
    stock: list[Stock] = []
    groups = _own_groups()
    for partition, members in groupby(nodes, lambda node: node.partition):
        about, every = rules.partitions.get(partition, {}), list(members)
        ways = list(_ways_in(rules, partition, about))
        if not ways or not _admits(about, groups):
            continue
        rooms = {
            kind: max(_room(rules, partition, kind, *way) for way in ways)
            for kind in {node.type for node in every}
        }
        if about.get("State", "UP") != "UP":
            rooms = dict.fromkeys(rooms, (0, f"the partition is {about['State'].lower()}"))
        stock += _shared_out(every, rooms)
    return tuple(stock)


def _admits(about: Mapping[str, str], groups: set[str]) -> bool:
    reserved = about.get("ReqResv") == "YES" or (about.get("RootOnly") == "YES" and os.getuid())
    return not reserved and _passes(about, "Groups", groups)


def _ways_in(
    rules: SiteRules, partition: str, about: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield each account and QOS with which the user may run there."""
    if not rules.associations:
        yield "", ""
    for account, only_in, names in rules.associations:
        if only_in in ("", partition) and _passes(about, "Accounts", set(rules.lineage(account))):
            yield from ((account, qos) for qos in names if _passes(about, "Qos", {qos}))


def _passes(about: Mapping[str, str], what: str, ours: set[str]) -> bool:
    allowed, denied = about.get(f"Allow{what}", "ALL"), about.get(f"Deny{what}", "")
    if allowed != "ALL":
        return bool(ours & set(allowed.split(",")))
    return not ours & set(filter(None, denied.split(",")))


def _room(rules: SiteRules, partition: str, kind: str, account: str, qos: str) -> tuple[int, str]:
    """Return how many more GPUs of a type the user may have, and the limit that says so."""
    rooms = [_NO_LIMIT]
    for field in (*_ON_GPUS, *_ON_JOBS):
        for holder, resource, limit in rules.in_force(field, partition, account, qos):
            left = max(0, limit.most - (limit.used or 0))
            if resource in ("gres/gpu", f"gres/gpu:{kind}") or (field in _ON_JOBS and not left):
                rooms.append((left, described(holder, field, resource, limit)))
    return min(rooms)


def _shared_out(nodes: Sequence[Stock], rooms: Mapping[str, tuple[int, str]]) -> list[Stock]:
    """Count as free no more than the room for each type, on the freest nodes first."""
    left, changed = {kind: room for kind, (room, _) in rooms.items()}, {}
    for node in sorted(nodes, key=lambda node: -node.free):
        free = min(node.free, left[node.type])
        left[node.type] -= free
        if barred := node.free - free:
            changed[node] = node._replace(free=free, barred=barred, note=rooms[node.type][1])
    return [changed.get(node, node) for node in nodes]


def _own_groups() -> set[str]:
    names = set()
    for number in {os.getgid(), *os.getgroups()}:
        with suppress(KeyError):
            names.add(grp.getgrgid(number).gr_name)
    return names
