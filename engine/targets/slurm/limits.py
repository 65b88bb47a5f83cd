"""Names the limit that keeps a job waiting, and finds its value. It does no I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpudeck.common.units import format_duration, format_size, plural
from gpudeck.engine.targets.slurm.queries import SlurmJob, seconds
from gpudeck.engine.targets.slurm.site_rules import YOURS, Limit, SiteRules

_CODE = re.compile(
    r"(QOS|Assoc)?(Grp|Max|Min)"
    r"(CPU|Memory|Mem|Node|GRES|Billing|Energy|License|BB|Unknown|Jobs|SubmitJobs?|Wall)"
    r"(?:Duration)?(Minutes|RunMinutes|RunMins)?(?:Per(Job|Node|User|Account))?"
    r"(?:Limit|NotSatisfied)?",
    re.IGNORECASE,
)
_FIELDS = {"jobs": "Jobs", "submitjob": "SubmitJobs", "submitjobs": "SubmitJobs", "wall": "Wall"}
_NOUNS = {"cpu": "CPU", "gres": "GPU", "Jobs": "running job", "SubmitJobs": "queued job"}
_PARTITION_LIMITS = ("PartitionTimeLimit", "PartitionNodeLimit")


class _Kind(NamedTuple):
    """What one of Slurm's reasons says of a limit."""

    holder: str  # "QOS" or "account"
    field: str  # as `scontrol show assoc_mgr` names it
    resource: str  # the start of its name, or ""
    scope: str


def limit_key(job: SlurmJob) -> tuple[str, ...] | None:
    """Return what jobs share if they wait for the same limit, or None if it waits for none."""
    if job.state == "PENDING" and (job.reason in _PARTITION_LIMITS or _CODE.fullmatch(job.reason)):
        return job.reason, job.partition, job.account, job.qos
    return None


def with_limits(jobs: Mapping[str, SlurmJob], rules: SiteRules) -> dict[str, SlurmJob]:
    """Give each job that waits for a limit that limit's value."""
    keys = {name: limit_key(job) for name, job in jobs.items()}
    texts = {key: _describe(rules, *key) for key in set(keys.values()) if key}
    return {n: job._replace(limit=texts[k]) if (k := keys[n]) else job for n, job in jobs.items()}


def limit_in_words(code: str) -> str | None:
    """Say what a reason such as QOSMaxGRESPerUser means, where the limit's value is not known."""
    if (kind := _kind(code)) is None:
        return None
    what = _noun(kind.field, kind.resource)
    what = what if what in ("time", "memory") else f"{what}s"
    if kind.field.startswith("Min"):
        return f"it asks for less than your {kind.holder}'s minimum of {what}"
    return f"your {kind.holder}'s limit on {what} {kind.scope} is reached"


def described(holder: str, field: str, resource: str, limit: Limit) -> str:
    """Write a limit like `QOS short allows 4 GPUs per user, with 3 in use`."""
    scope = {"PU": "per user", "PA": "per account", "PJ": "per job", "PN": "per node"}
    verb = "requires" if field.startswith("Min") else "allows"
    subject = f"{holder.removeprefix(YOURS)} {verb}{' you' * holder.startswith(YOURS)}"
    amount = f"{_amount(field, resource, limit.most)} {scope.get(field[-2:], '')}".rstrip()
    used = _amount(field, resource, limit.used or 0, bare=True)
    return f"{subject} {amount}" + (f", with {used} in use" if limit.used else "")


def _kind(code: str) -> _Kind | None:
    if not (found := _CODE.fullmatch(code)):
        return None
    holder, bound, thing, minutes, per = found.groups("")
    counted = _FIELDS.get(thing.lower())
    period = {"": "", "Minutes": "Mins"}.get(minutes, "RunMins")
    per = per or ("Job" if bound == "Min" else "")
    field = bound + (counted or "TRES") + period + (f"P{per[0]}" if per else "")
    resource = "" if counted else thing.lower().replace("memory", "mem").replace("unknown", "")
    scope = f"per {per.lower()}" if per else "in all"
    return _Kind("account" if holder == "Assoc" else "QOS", field, resource, scope)


def _describe(rules: SiteRules, code: str, partitions: str, account: str, qos: str) -> str:
    for partition in partitions.split(","):
        about = rules.partitions.get(partition, {})
        if code == "PartitionTimeLimit" and (most := seconds(about.get("MaxTime", ""))):
            return f"partition {partition} allows {format_duration(most)} per job"
        if code == "PartitionNodeLimit" and about:
            most_nodes = about.get("MaxNodes", "").replace("UNLIMITED", about.get("TotalNodes", ""))
            return f"partition {partition} allows {about.get('MinNodes')} to {most_nodes} nodes"
        if kind := _kind(code):
            limits = rules.in_force(kind.field, partition, account, qos)
            found = [each for each in limits if each[1].startswith(kind.resource)]
            if found:
                holder, resource, limit = min(found, key=lambda f: f[2].most - (f[2].used or 0))
                return described(holder, kind.field, resource, limit)
    return ""


def _noun(field: str, resource: str) -> str:
    if "Wall" in field:
        return "time"
    if kind := next((name for name in ("SubmitJobs", "Jobs") if name in field), None):
        return _NOUNS[kind]
    base, _, name = resource.partition("/")
    name, _, model = name.partition(":")
    noun = name if name not in ("", "gpu") else _NOUNS.get(base, base or "resource")
    noun = {"mem": "memory", "billing": "billing unit"}.get(noun, noun)
    return f"{model} {noun}".lstrip() + ("-minute" if "Mins" in field else "")


def _amount(field: str, resource: str, amount: int, *, bare: bool = False) -> str:
    noun = _noun(field, resource)
    if noun == "time":
        return format_duration(amount * 60)
    if noun == "memory":
        return format_size(amount << 20) + ("" if bare else " of memory")
    return f"{amount:,}" if bare else plural(amount, noun)
