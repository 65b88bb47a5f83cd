"""Reads what a site lets this user have: partitions, accounts and QOS, with their limits."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.targets.slurm import queries
from gpudeck.engine.targets.slurm.client import SlurmError, call

TIMEOUT = 20.0
YOURS = "your share of "  # starts the name of a holder that is one user of an account
_PAIR = re.compile(r"(?:^|\s)(\w+)=(\S*)")
_AMOUNT = re.compile(r"(\d+|N)(?:\(([\d.]+)\))?")


class Limit(NamedTuple):
    """A limit, and how much of it is used if it is on a sum. Memory is in MiB, time in minutes."""

    most: int
    used: int | None = None


Limits = dict[tuple[str, str], Limit]  # by Slurm's field, such as GrpTRES, and resource or ""


class Association(NamedTuple):
    """An account that the user may charge, perhaps in one partition alone."""

    account: str
    partition: str
    qos: tuple[str, ...]


class SiteRules(NamedTuple):
    """Holds what could be learned. A site without accounting has only partitions."""

    partitions: Mapping[str, Mapping[str, str]] = {}
    associations: tuple[Association, ...] = ()
    parents: Mapping[str, str] = {}  # of accounts
    # By ("user", account, partition), ("account", account, ""), ("qos", name, "") and, for what a
    # QOS allows each account, ("qos", name, account).
    limits: Mapping[tuple[str, str, str], Limits] = {}

    def lineage(self, account: str) -> list[str]:
        """List an account and those above it."""
        found = [account]
        while (parent := self.parents.get(found[-1])) and parent not in found:
            found.append(parent)
        return found

    def in_force(
        self, field: str, partition: str, account: str, qos: str
    ) -> Iterator[tuple[str, str, Limit]]:
        """Yield the holder, resource and value of each limit of this kind on such a job.

        A partition's QOS overrides the job's, and either overrides the accounts.
        """
        names = self.partitions.get(partition, {}).get("QoS", ""), qos
        ranks = [[(f"QOS {n}", ("qos", n, "")), (f"QOS {n}", ("qos", n, account))] for n in names]
        own = ("user", account, partition if ("user", account, partition) in self.limits else "")
        above = [(f"account {name}", ("account", name, "")) for name in self.lineage(account)]
        ranks.append([(f"{YOURS}account {account}", own), *(above if "Grp" in field else ())])
        overridden: set[str] = set()
        for rank in ranks:
            found = [
                (holder, resource, limit)
                for holder, key in rank
                for (kind, resource), limit in self.limits.get(key, {}).items()
                if kind == field and resource not in overridden
            ]
            overridden.update(resource for _, resource, _ in found)
            yield from found


def ask_rules(environment: Mapping[str, str]) -> SiteRules:
    """Ask Slurm. What a site does not tell is left out."""

    def ask(*command: str) -> str:
        with suppress(SlurmError):
            return call(command, environment, timeout=TIMEOUT)
        return ""

    user = getpass.getuser()
    partitions = ask("scontrol", "--oneliner", "show", "partition")
    state = ask("scontrol", "show", "assoc_mgr", f"users={user}", "flags=assoc,qos")
    if "ClusterName=" not in state:
        return parse_rules(partitions, "", "", "")
    show = "sacctmgr", "--noheader", "--parsable2", "show"
    own = ask(*show, "assoc", f"user={user}", "format=Cluster,Account,Partition,QOS")
    return parse_rules(partitions, state, own, ask(*show, "qos", "format=Name,MaxTRESPU"))


def parse_rules(partitions: str, state: str, associations: str, qos: str) -> SiteRules:
    """Read the output of the four commands in `ask_rules`."""
    lines = (dict(_PAIR.findall(line)) for line in partitions.splitlines())
    limits: dict[tuple[str, str, str], Limits] = {}
    parents, cluster = {}, ""
    # The controller tells a limit for each user only once that user has had a job under it.
    for name, _, each in (line.partition("|") for line in qos.splitlines()):
        amounts = queries.tres(each).items()
        per_user = {("MaxTRESPU", k): Limit(int(v), 0) for k, v in amounts if v.isdecimal()}
        limits["qos", name, ""] = per_user
    for block in re.split(r"\n(?=ClusterName=|QOS=)", state)[1:]:
        head, *users = block.split("User Limits")
        head, *accounts = head.split("Account Limits")
        about = dict(_PAIR.findall(head))
        if name := about.get("QOS", "").partition("(")[0]:
            own = limits.setdefault(("qos", name, ""), {})
            own.update(_limits(head))
            for user, text in _entries("".join(users)):
                if str(os.getuid()) in re.findall(r"\w+", user):
                    own.update(_limits(text))
            for account, text in _entries("".join(accounts)):
                limits["qos", name, account] = _limits(text)
        elif account := about.get("Account", ""):
            cluster, kind = about["ClusterName"], "user" if about.get("UserName") else "account"
            limits[kind, account, about.get("Partition", "")] = _limits(head)
            if kind == "account":
                parents[account] = about.get("ParentAccount", "").partition("(")[0]
    rows = (line.split("|") for line in associations.splitlines())
    return SiteRules(
        {line["PartitionName"]: line for line in lines if "PartitionName" in line},
        tuple(
            Association(row[1], row[2], tuple(row[3].split(",")))
            for row in rows
            if len(row) == 4 and row[0] == cluster
        ),
        parents,
        limits,
    )


def _entries(text: str) -> list[tuple[str, str]]:
    """Cut a QOS's list of accounts or users into each one's name and lines."""
    return re.findall(r"^ {6}(\S+)\n((?: {8}.*\n?)+)", text, re.MULTILINE)


def _limits(text: str) -> Limits:
    found: Limits = {}
    for field, value in _PAIR.findall(text):
        for resource, amount in (queries.tres(value) if "TRES" in field else {"": value}).items():
            read = _AMOUNT.fullmatch(amount) if field.startswith(("Grp", "Max", "Min")) else None
            if read and read[1] != "N":
                used = int(float(read[2])) if read[2] else None
                found[field, resource] = Limit(int(read[1]), used)
    return found
