"""Warns when a GPU goes bad under a job."""

from __future__ import annotations

from collections.abc import Iterator

from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.watch import Moment


class GpuFaultWatch:
    """Compares each of the job's GPUs with how it was when the job began."""

    def __init__(self) -> None:
        self._first: dict[str, Gpu] = {}  # by UUID, as are the next
        self._xids: dict[str, str | None] = {}  # a probe that starts anew has not heard them
        self._trouble: dict[str, str] = {}  # kept while there is no sample

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        for gpu in moment.gpus:
            xid = self._xids[gpu.uuid] = gpu.xid or self._xids.get(gpu.uuid)
            trouble = _trouble(self._first.setdefault(gpu.uuid, gpu), gpu._replace(xid=xid))
            self._trouble[gpu.uuid] = f"GPU {gpu.label} {trouble}." if trouble else ""
        if found := " ".join(filter(None, self._trouble.values())):
            advice = "The job may hang or give wrong results. Cancel it and retry it to move it."
            yield JobWarning("gpu_fault", f"{found} {advice}")


def _trouble(first: Gpu, gpu: Gpu) -> str | None:
    if gpu.error:
        return gpu.error
    if gpu.fault and (gpu.set_aside or gpu.fault != first.fault):  # else the user accepted it
        return gpu.fault
    if gpu.xid and gpu.xid != first.xid:
        return gpu.xid
    if first.ecc_errors is not None and (gpu.ecc_errors or 0) > first.ecc_errors:
        return "has had an uncorrectable memory error since the job began"
    return None
