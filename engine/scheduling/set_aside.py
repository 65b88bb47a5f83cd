"""Says which GPUs get no jobs until they are put back, and why."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.probes.processes import boot_id

FACT = "set_aside"


class Standing(NamedTuple):
    """Holds what the deck has decided about one GPU."""

    reason: str | None = None  # why it is set aside
    boot: str | None = None  # set if we did it, as a reboot mends most faults
    failure: str | None = None  # the message of the jobs that it is blamed for
    accepted: tuple[str, ...] = ()  # faults with which the user has put it back
    until: float | None = None  # when it returns by itself


Standings = Mapping[str, Standing]  # by UUID


def standings_from(fact: Mapping[str, Any] | None) -> dict[str, Standing]:
    """Read the stored standings that still hold."""
    found = {uuid: Standing(**fields) for uuid, fields in (fact or {}).items()}
    return {
        uuid: standing._replace(accepted=tuple(standing.accepted))
        for uuid, standing in found.items()
        if standing.boot in (None, boot_id())
        and not (standing.until and standing.until < time.time())
    }


def standings_to(standings: Standings) -> dict[str, Any]:
    """Return the standings as they are stored."""
    return {uuid: s._asdict() for uuid, s in standings.items() if s.reason or s.accepted}


def with_standing(gpu: Gpu, standings: Standings) -> Gpu:
    """Return the GPU with `set_aside`, for a stored reason or a fault that nobody has accepted."""
    standing = standings.get(gpu.uuid, Standing())
    fault = gpu.fault if gpu.fault not in standing.accepted else None
    return gpu._replace(set_aside=standing.reason or (fault and f"it {fault}"))
