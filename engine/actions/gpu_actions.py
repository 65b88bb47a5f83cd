"""Sets GPUs aside, and puts them back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from gpudeck.common.errors import UserError
from gpudeck.common.options import text
from gpudeck.engine import wake
from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs import api_values
from gpudeck.engine.jobs.transitions import job_list
from gpudeck.engine.model.gpu import Gpu, GpuReport
from gpudeck.engine.model.options import gpu_ids
from gpudeck.engine.scheduling.set_aside import FACT, Standing, standings_from, standings_to
from gpudeck.engine.store.writes import Transaction


class Reporter(Protocol):
    """Stands for `Deck.gpu_report`."""

    def __call__(self, *, fresh: bool = False) -> GpuReport: ...


def set_aside(context: DeckContext, report: Reporter, gpu: object, reason: object) -> list[Gpu]:
    """Keep new jobs off some GPUs, and return those. Jobs that run there go on."""
    why = " ".join((api_values.optional("reason", text, reason) or "").split())[:200]
    chosen = _named(report(), gpu)
    if jobs := [job for one in chosen for job in one.jobs]:
        context.warn(f"What runs there goes on: {job_list(jobs)}.")
    return _change(context, report, chosen, lambda one, old: Standing(why or "you asked for it"))


def put_back(context: DeckContext, report: Reporter, gpu: object) -> list[Gpu]:
    """Let jobs use some GPUs again, with whatever fault they have now, and return those."""
    named = _named(report(), gpu)
    if not (chosen := [one for one in named if one.set_aside]):
        state = f" It {named[0].reason}." if named[0].reason else ""
        raise UserError(f"GPU {named[0].label} is not set aside.{state}", key="gpu")
    for one in chosen:
        if one.fault:
            context.warn(f"The driver still says that GPU {one.label} {one.fault}.")

    def accepted(one: Gpu, old: Standing) -> Standing:
        # Only the probe that heard an Xid knows of it, so that one is in the stored reason.
        faults = one.fault, (old.reason or "").removeprefix("it ") if old.boot else None
        return Standing(accepted=tuple(filter(None, faults)))

    return _change(context, report, chosen, accepted)


def _named(report: GpuReport, gpu: object) -> list[Gpu]:
    return report.named(api_values.parsed("gpu", gpu_ids, gpu))


def _change(
    context: DeckContext,
    report: Reporter,
    chosen: list[Gpu],
    change: Callable[[Gpu, Standing], Standing],
) -> list[Gpu]:
    def write(store: Transaction) -> None:
        standings = standings_from(store.fact(FACT))
        for gpu in chosen:
            standings[gpu.uuid] = change(gpu, standings.get(gpu.uuid, Standing()))
        store.set_aside(standings_to(standings))

    context.store.write(write)
    wake.wake(context.folder)
    uuids = {gpu.uuid for gpu in chosen}
    return [gpu for gpu in report().gpus if gpu.uuid in uuids]
