"""Remembers the GPUs last seen, so that a request can be checked without asking the driver."""

import time
from typing import TYPE_CHECKING, NamedTuple

from gpudeck.engine.probes.nvml_driver import has_library
from gpudeck.engine.probes.processes import boot_id
from gpudeck.engine.scheduling.inputs import Slot
from gpudeck.engine.store.queries import Reader
from gpudeck.engine.store.writes import Transaction

if TYPE_CHECKING:
    from gpudeck.engine.model.gpu import GpuReport

RECHECK_BROKEN = 600.0  # asking a hung driver takes long, and jobs wait for it either way
_STORED = ("uuid", "index", "name", "total", "mig", "ordinal", "speed")


class Inventory(NamedTuple):
    """Holds the GPUs that the machine has, or why it has none."""

    slots: tuple[Slot, ...]
    problem: str | None
    broken: bool

    @classmethod
    def of(cls, report: "GpuReport") -> "Inventory":
        return cls(tuple(map(Slot.of, report.gpus)), report.problem, report.broken)

    @property
    def has_gpus(self) -> bool:
        """Whether there are GPUs of ours to schedule, even if they cannot be used now."""
        return bool(self.slots) or self.broken


def stored_inventory(store: Reader, *, however_old: bool = False) -> Inventory | None:
    """Return the GPUs that were last seen, or None if that may be out of date."""
    if not (data := store.fact("inventory")) or "gpus" not in data:
        return None
    slots = tuple(Slot(**{**slot, "speed": tuple(slot["speed"])}) for slot in data["gpus"])
    inventory = Inventory(slots, data["problem"], data["broken"])
    if however_old:
        return inventory
    if not inventory.has_gpus:  # a driver may load at any time, and that changes the default
        return None if has_library() else inventory
    current = data["boot"] == boot_id() and (slots or data["period"] == _period())
    return inventory if current else None


def remember_inventory(store: Transaction, report: "GpuReport") -> None:
    """Store the GPUs in a report, unless a failing driver would erase those that are known."""
    found = Inventory.of(report)
    if found.broken or not found.slots:
        known = stored_inventory(store, however_old=True)
        if known and known.slots and (found.broken or store.fact("inventory")["boot"] == boot_id()):
            return
    data = {
        "gpus": [{name: getattr(slot, name) for name in _STORED} for slot in found.slots],
        "problem": found.problem,
        "broken": found.broken,
        "boot": boot_id(),
        "period": _period() if found.broken and not found.slots else None,
    }
    store.set_fact("inventory", data)


def has_gpus(store: Reader, report: "GpuReport") -> bool:
    """Say whether the machine has GPUs of ours, even if the report is too early to show them."""
    known = stored_inventory(store, however_old=True)
    if known or report.time:
        return Inventory.of(report).has_gpus or bool(known and known.has_gpus)
    return has_library()


def _period() -> int:
    return int(time.time() // RECHECK_BROKEN)
