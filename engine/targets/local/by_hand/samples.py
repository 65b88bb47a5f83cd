"""Gets a recent sample of the GPUs, from the driver only if nobody else has just taken one."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress

from gpudeck.common import strict_json
from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.probes.gpu_holders import user_may_hold_gpus

_DAEMONS, _CLIENTS = "gpus.json", "gpus-seen.json"
_FRESH = {_DAEMONS: 6.0, _CLIENTS: 3.0}  # seconds; a little more than each one's pace


def share_sample(deck: DeckFolder, report: GpuReport) -> None:
    """Leave a client's own sample for the next that needs one."""
    with suppress(OSError):
        write_atomic(deck.runtime(_CLIENTS), strict_json.dumps({"report": report.to_json()}))


def shared_sample(deck: DeckFolder) -> GpuReport | None:
    """Return the newest sample that the daemon or a client has left, if it is recent."""
    found, now = [], time.time()
    for name, fresh in _FRESH.items():
        data = read_json(deck.runtime(name))
        if data and 0 <= now - data["report"]["time"] < fresh:
            found.append(data["report"])
    return GpuReport.from_json(max(found, key=lambda report: report["time"])) if found else None


def own_sample(deck: DeckFolder, patience: float | None) -> GpuReport | None:
    """Ask the driver, unless the user can hold no GPU. Return None if that takes too long."""
    if os.environ.get("GPUDECK_SIMULATE") or not user_may_hold_gpus():
        return None
    from gpudeck.engine.probes.gpus import GpuProbe

    taken: list[GpuReport] = []

    def take() -> None:
        probe = GpuProbe()
        with suppress(OSError):
            taken.append(probe.sample())
            share_sample(deck, taken[0])
        probe.close()

    (thread := threading.Thread(target=take, daemon=True)).start()
    thread.join(patience)
    return taken[0] if taken else None
