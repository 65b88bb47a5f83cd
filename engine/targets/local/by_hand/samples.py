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
_taken: dict[str, GpuReport] = {}  # by the deck's path


def share_sample(deck: DeckFolder, report: GpuReport) -> None:
    """Keep a sample that this process has taken anyway, as a console does."""
    _taken[deck.path] = report


def shared_sample(deck: DeckFolder) -> GpuReport | None:
    """Return a recent sample of this process, or else the newest that another has left."""
    found, now = [], time.time()
    if (ours := _taken.get(deck.path)) and 0 <= now - ours.time < _FRESH[_CLIENTS]:
        return ours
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
            write_atomic(deck.runtime(_CLIENTS), strict_json.dumps({"report": taken[0].to_json()}))
        probe.close()

    (thread := threading.Thread(target=take, daemon=True)).start()
    thread.join(patience)
    return taken[0] if taken else None
