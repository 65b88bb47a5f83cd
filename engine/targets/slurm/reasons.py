"""Explains why Slurm has not started a job."""

from __future__ import annotations

import re
import time

from gpudeck.engine.targets.slurm.limits import limit_in_words
from gpudeck.engine.targets.slurm.queries import SlurmJob

_WORDS = {
    "None": "not yet considered",
    "Priority": "jobs of higher priority are ahead",
    "Resources": "waiting for resources",
    "Dependency": "waiting for the jobs that it depends on",
    "DependencyNeverSatisfied": "a job that it depends on did not succeed",
    "BeginTime": "it may not start yet",
    "JobHeldUser": "held with scontrol",
    "JobHeldAdmin": "held by an administrator",
    "JobArrayTaskLimit": "its array runs as many as it may",
    "ReqNodeNotAvail": "the nodes that it needs are unavailable",
    "Reservation": "waiting for its reservation",
    "Licenses": "waiting for a licence",
    "PartitionDown": "the partition is down",
    "PartitionInactive": "the partition is inactive",
    "PartitionTimeLimit": "its time is over the partition's limit",
    "PartitionNodeLimit": "its node count is outside the partition's limits",
    "PartitionConfig": "the partition cannot give what it asks for",
    "BadConstraints": "no node meets its constraints",
    "InvalidAccount": "its account is not valid",
    "InvalidQOS": "its QOS is not valid",
    "Cleaning": "its last run is being cleaned up",
    "Prolog": "its node is being prepared",
    "QOSNotAllowed": "its QOS is not allowed in this partition",
    "AccountNotAllowed": "its account is not allowed in this partition",
    "QOSUsageThreshold": "your share of the cluster is used up for now",
    "NodeDown": "a node that it needs is down",
    "ReservationDeleted": "its reservation was deleted",
    "JobHoldMaxRequeue": "held, as it was requeued too often",
    "MaxMemPerLimit": "it asks for more memory than the partition gives a CPU or a node",
    "SchedDefer": "not yet considered",
    "WaitingForScheduling": "not yet considered",
}


def pending_reason(job: SlurmJob, now: float) -> str:
    """Return Slurm's reason in plain words, with the expected start if it gives one."""
    if job.state != "PENDING":
        return f"in Slurm: {'starting' if job.state == 'RUNNING' else job.state.lower()}"
    code, _, detail = job.reason.partition(", ")
    if code.startswith("Dependency"):
        detail = re.sub(r"\((unfulfilled|failed)\)", "", job.dependency)
    if code.startswith("Nodes required for job are"):
        words = "its nodes are down, drained, or kept for partitions of higher priority"
    elif job.limit or (code not in _WORDS and limit_in_words(code)):
        words = f"{job.limit or limit_in_words(code)} ({code})"
    else:
        words = _WORDS.get(code or "None", code) + (f" ({detail})" if detail else "")
    if job.started_at and job.started_at > now:
        clock = "%H:%M" if job.started_at < now + 20 * 3600 else "%a %d %b %H:%M"
        words += f"; expected to start at {time.strftime(clock, time.localtime(job.started_at))}"
    return f"in Slurm: {words}"
