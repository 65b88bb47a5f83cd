"""Remembers the GPUs last seen, so that a request can be checked without asking the driver."""

import time
from typing import TYPE_CHECKING, NamedTuple

from gpudeck.engine.probes.processes import boot_id
from gpudeck.engine.scheduling.inputs import Slot
from gpudeck.engine.store.queries import Reader
from gpudeck.engine.store.writes import Transaction

if TYPE_CHECKING:
    from gpudeck.engine.model.gpu import GpuReport

RECHECK_NONE = 600.0  # a driver may be loaded at any time, and "no GPUs" changes the default


class Inventory(NamedTuple):
    """Holds the GPUs that the machine has, or why it has none."""

    slots: tuple[Slot, ...]
    problem: str | None
    broken: bool

    @classmethod
    def of(cls, report: "GpuReport") -> "Inventory":
        slots = tuple(
            Slot(gpu.uuid, gpu.index, gpu.name, gpu.memory_total, mig=gpu.mig is not None)
            for gpu in report.gpus
        )
        return cls(slots, report.problem, report.broken)


def stored_inventory(store: Reader, *, however_old: bool = False) -> Inventory | None:
    """Return the GPUs that were last seen, or None if that may be out of date."""
    if not (data := store.fact("inventory")):
        return None
    current = data["boot"] == boot_id() and (data["slots"] or data["period"] == _period())
    if not (current or however_old):
        return None
    slots = tuple(Slot(*slot[:4])._replace(mig=slot[4]) for slot in data["slots"])
    return Inventory(slots, data["problem"], data["broken"])


def remember_inventory(store: Transaction, report: "GpuReport") -> None:
    """Store the GPUs in a report, unless a broken driver would erase those that are known."""
    known = stored_inventory(store, however_old=True)
    if report.broken and known and known.slots:
        return
    found = Inventory.of(report)
    data = {
        "slots": [[*slot[:4], slot.mig] for slot in found.slots],
        "problem": found.problem,
        "broken": found.broken,
        "boot": boot_id(),
        "period": None if found.slots else _period(),
    }
    store.set_fact("inventory", data)


def _period() -> int:
    return int(time.time() // RECHECK_NONE)
