"""Warns of a job that uses a GPU which it was not given."""

from __future__ import annotations

from collections.abc import Iterator

from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.watch import Moment


class WrongGpuWatch:
    """Looks for the job's processes on other GPUs."""

    def __init__(self, job: int) -> None:
        self._job = job

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        if not moment.other_gpus:
            return
        used = ", ".join(gpu.label for gpu in moment.other_gpus)
        given = ", ".join(gpu.label for gpu in moment.gpus)
        ours = [p for gpu in moment.other_gpus for p in gpu.processes if p.job == self._job]
        if all(process.graphics for process in ours):
            advice = "Rendering ignores CUDA_VISIBLE_DEVICES; set the renderer's own device."
        else:
            advice = "Remove where it sets CUDA_VISIBLE_DEVICES, and choose with --gpu-ids."
        was_given = f"GPU {given}" if given else "none"
        yield JobWarning("wrong_gpu", f"It uses GPU {used}, but was given {was_given}. {advice}")
