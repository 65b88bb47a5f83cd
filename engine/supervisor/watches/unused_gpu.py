"""Warns of GPUs that a job was given and does not use."""

from __future__ import annotations

from collections.abc import Iterator

from gpudeck.common.units import format_duration
from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.warning import JobWarning
from gpudeck.engine.supervisor.watches.watch import Moment

WHILE_TRAINING = 60.0  # seconds between a run's first steps and its latest
WHILE_UNOPENED = 600.0  # for a job that may still be loading, or has no counter


class UnusedGpuWatch:
    """Remembers which of a job's GPUs have ever worked for it."""

    def __init__(self, job: int) -> None:
        self._job = job
        self._used: set[str] = set()
        self._opened: set[str] = set()
        self._first_step: float | None = None
        self._trained = 0.0

    def look(self, moment: Moment) -> Iterator[JobWarning]:
        gpus = [gpu for gpu in moment.gpus if is_measured(gpu)]
        for gpu in gpus:
            if self._may_be_on(gpu):
                self._opened.add(gpu.uuid)
            if gpu.utilization and (len(gpu.jobs) <= 1 or self._may_be_on(gpu)):
                self._used.add(gpu.uuid)
        # A bar with no loss beside it may count files or rows, before the work for the GPU.
        if moment.steps.counting and moment.steps.moved and "loss" in moment.summary.metrics:
            if self._first_step is None:
                self._first_step = moment.seconds
            self._trained = moment.seconds - self._first_step
        unused = [gpu for gpu in gpus if gpu.uuid not in self._used]
        if self._trained >= WHILE_TRAINING:
            evidence = "has stayed at 0% while the job made steps"
        elif moment.seconds >= WHILE_UNOPENED:
            unused = [gpu for gpu in unused if gpu.uuid not in self._opened]
            evidence = f"has had no process of the job in over {format_duration(WHILE_UNOPENED)}"
        else:
            return
        if unused:
            several = len(unused) > 1
            names = f"{'Each of GPUs' if several else 'GPU'} {', '.join(g.label for g in unused)}"
            advice = _advice(len(moment.gpus) - len(unused))
            yield JobWarning("unused_gpu", f"{names} {evidence}. {advice}")

    def _may_be_on(self, gpu: Gpu) -> bool:
        """Say whether the job has a process on a GPU. In a container, it may be any unknown one."""
        return any(
            process.job == self._job or (process.job is None and process.user is None)
            for process in gpu.processes
        )


def is_measured(gpu: Gpu) -> bool:
    """Say whether a GPU's utilisation is known, which that of a MIG slice never is."""
    return gpu.utilization is not None and gpu.mig is None and not gpu.simulated


def _advice(used: int) -> str:
    if used:
        return f"Start a process for each GPU, as torchrun does, or ask for --gpus {used}."
    return (
        "Check that the model is moved to the GPU and that the framework's build has CUDA, "
        "or ask for --gpus 0."
    )
