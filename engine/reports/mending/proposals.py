"""Proposes other options for a job that failed, the most promising first."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.cluster import Cluster, Node
from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Diagnosis
from gpudeck.engine.reports.mending.gpu_sizes import memory_of_type
from gpudeck.engine.reports.right_sizing import MARGIN, round_size, round_time, shortfall

Changes = dict[str, Any]

_FACTORS = (2.0, 1.5, MARGIN)  # the smaller ones are for when the larger cannot be had
_LARGER = 1.1  # cards of one size differ a little in what they report
_MOST_TYPES = 4
_CAPACITY = re.compile(r"total capac\w+ of ([\d.]+) GiB|([\d.]+) GiB total capacity")
_VARIABLE = re.compile(r"\bwith ([A-Z_]+=\w+)")
_SMALLER_BATCH = "Lower the batch size, or turn on activation checkpointing."
# The words in which `--sbatch` may ask for what an option of ours is to ask for now.
_IN_SBATCH = {
    "time": re.compile(r"(-*time[= ]|-t ?)\S+"),
    "memory": re.compile(r"-*mem(-per-[cg]pu)?[= ]\S+"),
    "gpu_type": re.compile(r"(-*gres[= ]gpu[^,\s]*|-*gpus(-per-node)?[= ]\S+)"),
    "partition": re.compile(r"(-*partition[= ]|-p ?)\S+"),
}


class Failure(NamedTuple):
    """A job that failed, and the ways to learn what else there is to run it on."""

    job: Job
    record: Record
    diagnosis: Diagnosis
    node: Node | None  # where it ran, on a cluster
    gpus: Callable[[], Sequence[Gpu]]
    cluster: Callable[[], Cluster]
    granted: int | None = None  # the RAM that a cluster gave it, which may be the site's default
    notice: float = 0.0  # how long before its limit a cluster's job may be stopped, to save

    @property
    def options(self) -> JobOptions:
        return self.record.spec.options


def proposals(failure: Failure) -> list[Changes]:
    """Return the changes that would follow the advice, or raise with why none would."""
    diagnosis = failure.diagnosis
    if found := _BY_CAUSE.get(diagnosis.cause, _variables)(failure):
        return [_without_rivals(failure.options, changes) for changes in found]
    raise UserError(f"No job option mends this ({diagnosis.words}). {diagnosis.advice}")


def _more_time(failure: Failure) -> list[Changes]:
    job, attempt = failure.job, failure.record.attempt
    had = failure.options.time or (attempt.ended_at or 0) - attempt.started_at + failure.notice
    wanted = max(shortfall(job) or 2 * had, had * MARGIN)
    amounts = [wanted, *(had * factor for factor in _FACTORS if had * factor < wanted)]
    return [{"time": time} for time in dict.fromkeys(map(round_time, amounts))]


def _more_memory(failure: Failure) -> list[Changes]:
    if "/dev/shm" in failure.diagnosis.advice:
        return []
    asked = failure.options.memory or failure.granted
    had = max(asked or 0, failure.job.peak.memory or 0)
    # On a cluster, twice a peak that was seen too early could be less than the job had.
    if not had or not (asked or failure.record.spec.is_local):
        raise UserError("How much RAM it had is unknown. Give it a --memory of your own.")
    return [{"memory": size} for size in dict.fromkeys(round_size(had * f) for f in _FACTORS)]


def _larger_gpu(failure: Failure) -> list[Changes]:
    if not failure.options.gpus:
        return []
    return _gpus_here(failure) if failure.record.spec.is_local else _gpus_of_cluster(failure)


def _gpus_here(failure: Failure) -> list[Changes]:
    """Propose a larger share of a GPU, then a whole one, then a larger one."""
    options, gpus = failure.options, failure.gpus()
    if share := options.gpu_memory:
        used = (failure.job.peak.gpu_memory or 0) / (options.gpus or 1)
        return [{"gpu_memory": round_size(max(2 * share, used * MARGIN))}, {"gpu_memory": None}]
    uuids = failure.record.attempt.uuids
    had = min((gpu.memory_total or 0 for gpu in gpus if gpu.uuid in uuids), default=0)
    if not (had := had or _capacity(failure)):
        raise UserError(f"The size of the GPU that it ran on is unknown. {_SMALLER_BATCH}")
    larger = [gpu for gpu in gpus if (gpu.memory_total or 0) > had * _LARGER]
    usable = [gpu for gpu in larger if not (gpu.left_out or gpu.set_aside or gpu.error)]
    if not usable:
        raise UserError(f"No GPU for jobs has more than its {format_size(had)}. {_SMALLER_BATCH}")
    names = dict.fromkeys(gpu.name for gpu in sorted(usable, key=lambda g: g.memory_total or 0))
    others = " ".join(gpu.name.lower() for gpu in gpus if gpu not in larger)
    by_type: list[Changes] = [
        {"gpu_type": name, "gpu_ids": None} for name in names if name.lower() not in others
    ]
    return [*by_type, {"gpu_ids": tuple(gpu.label for gpu in usable), "gpu_type": None}]


def _gpus_of_cluster(failure: Failure) -> list[Changes]:
    """Propose the next larger types, each in the job's own partition before any other."""
    seen = failure.node.gpus.gpus if failure.node else ()
    had = _capacity(failure) or min((gpu.memory_total or 0 for gpu in seen), default=0)
    if not (had := had or memory_of_type(failure.options.gpu_type or "") or 0):
        raise UserError(f"The size of the GPU that it ran on is unknown. {_SMALLER_BATCH}")
    cluster = failure.cluster()
    if not cluster.nodes:
        raise UserError(cluster.problem or "Slurm has not said which GPUs it has.")
    stocks = [stock for stock in cluster.partitions if stock.free + stock.used]
    sizes = {stock.type: memory_of_type(stock.type) or 0 for stock in stocks}
    types = sorted((name for name in sizes if sizes[name] > had * _LARGER), key=sizes.__getitem__)
    if not (types := types[:_MOST_TYPES]):
        problem = f"No GPU type of the cluster is known to have more than its {format_size(had)}."
        raise UserError(f"{problem} {_SMALLER_BATCH}")
    moved = (stock for name in types for stock in stocks if stock.type == name)
    return [
        *({"gpu_type": name} for name in types),
        *({"gpu_type": stock.type, "partition": stock.partition} for stock in moved),
    ]


def _capacity(failure: Failure) -> int:
    """Return the GPU's memory as torch's message states it, or 0."""
    found = _CAPACITY.search(failure.diagnosis.evidence or "")
    return int(float(found[1] or found[2]) * 2**30) if found else 0


def _more_patience(failure: Failure) -> list[Changes]:
    name = "hang_timeout" if "--hang-timeout" in failure.diagnosis.advice else "stall_timeout"
    return [{name: 2 * had}] if (had := getattr(failure.options, name)) else []


def _variables(failure: Failure) -> list[Changes]:
    """Propose a GPU for a job that had none, or the variable that the advice says to run with."""
    options, advice = failure.options, failure.diagnosis.advice
    if "--gpus" in advice and not options.gpus:
        return [{"gpus": 1}]
    entries = [entry for entry in _VARIABLE.findall(advice) if entry not in options.env]
    return [{"env": dict(entry.split("=") for entry in entries)}] if entries else []


def _without_rivals(options: JobOptions, changes: Changes) -> Changes:
    patterns = [_IN_SBATCH[name] for name in changes if name in _IN_SBATCH]
    kept = tuple(text for text in options.sbatch if not any(p.fullmatch(text) for p in patterns))
    return changes if kept == options.sbatch else {**changes, "sbatch": kept or None}


_BY_CAUSE: dict[str, Callable[[Failure], list[Changes]]] = {
    "time_limit": _more_time,
    "host_oom": _more_memory,
    "cuda_oom": _larger_gpu,
    "stalled": _more_patience,
}
