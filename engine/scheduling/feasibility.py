"""Refuses a request that this machine can never meet."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size, plural
from gpudeck.engine.scheduling.inputs import Demand, Slot


def check_host(demand: Demand, cpus: int, memory: int) -> None:
    """Raise if the job needs more CPUs or RAM than the machine has."""
    if demand.cpus > cpus:
        raise UserError(f"The job needs {demand.cpus} CPUs, and we have {cpus}.", key="cpus")
    if demand.memory > memory:
        raise UserError(
            f"The job needs {format_size(demand.memory)} of RAM, "
            f"and we have {format_size(memory)}.",
            key="memory",
        )


def check_gpus(
    demand: Demand, slots: Sequence[Slot], allowed: Sequence[str] | None, problem: str | None
) -> None:
    """Raise if too few GPUs could ever suit the job, naming the condition that is at fault."""
    if not demand.gpus:
        return
    needs = f"The job needs {plural(demand.gpus, 'GPU')}"
    if len(slots) < demand.gpus:
        have = problem if problem and not slots else f"This machine has {len(slots)}."
        advice = (
            "" if slots else " Pass --gpus 0 to run it on the CPU, or on a GPU of another make."
        )
        raise UserError(f"{needs}. {have}{advice}", key="gpus")
    kinds = ", ".join(dict.fromkeys(_kind(slot, demand) for slot in slots))
    steps = [
        ("gpus", Demand(gpu_ids=None if allowed is None else tuple(allowed)), "the settings allow"),
        ("gpus", Demand(visible=demand.visible), "your CUDA_VISIBLE_DEVICES leaves"),
        ("gpu_ids", Demand(gpu_ids=demand.gpu_ids), "--gpu-ids leaves"),
        ("gpu_type", Demand(gpu_type=demand.gpu_type), f"--gpu-type '{demand.gpu_type}' matches"),
        ("gpu_memory", Demand(gpu_memory=demand.gpu_memory), "--gpu-memory fits on"),
        ("gpus", Demand(gpus=demand.gpus), "a job can use one MIG slice only, which leaves"),
    ]
    count = len(slots)
    for key, condition, words in steps:
        slots = [slot for slot in slots if condition.accepts(slot)]
        if len(slots) < demand.gpus:
            raise UserError(
                f"{needs}, and {words} {len(slots) or 'none'}. This machine has {count}: {kinds}.",
                key=key,
            )


def _kind(slot: Slot, demand: Demand) -> str:
    """Name a GPU with its memory, exactly where a round figure would seem to be enough."""
    if not slot.total:
        return slot.name
    if demand.gpu_memory and 0 < demand.gpu_memory - slot.total < 2 << 30:
        most = f"{slot.total >> 20}M"
        return f"{slot.name} ({most} for jobs; leave out --gpu-memory to get all of it)"
    return f"{slot.name} ({format_size(slot.total)})"
