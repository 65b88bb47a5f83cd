"""Draws a job's memory over time and by stage, beside what the machine has left."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import cycle
from typing import NamedTuple

from gpudeck.common.memory import SystemMemory
from gpudeck.common.units import format_duration, format_size
from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.model.usage import Sample, Usage
from gpudeck.widgets.drawing.gauges import column_chart, pressure_ink, progress_bar
from gpudeck.widgets.drawing.text import Line, as_many_as_fit, fit, join, merged, right, width_of
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.states import job_title

_LABEL = 8
_STAGE_INKS = ("secondary", "primary")
_STAGE_MARKS = "123456789abcdefghijklmnopqrstuvwxyz"


class MemoryReport(NamedTuple):
    """Holds the machine's memory, and that of the job in view if there is one."""

    system: SystemMemory
    job: Job | None = None
    usage: Usage = Usage()
    gpus: Sequence[Gpu] = ()


class MemoryPanel(Panel):
    """Shows a memory report in as much detail as fits."""

    _report: MemoryReport | None = None

    def show(self, report: MemoryReport) -> None:
        self._report = report
        self.redraw()

    def caption(self) -> Line:
        return job_title(self._report.job) if self._report else []

    def content(self, width: int, height: int) -> list[Line]:
        if self._report is None:
            return []
        system, job, usage, gpus = self._report
        machine = _machine(system, usage, width)
        if job is None or not usage.samples:
            return machine
        on_gpus, stages = _on_gpus(job, usage, gpus, width), _stages(usage, width)
        spare = height - len(machine) - len(on_gpus) - len(stages) - 2
        if spare < 2 and height < 9:
            process = _process(job, usage, width, with_trend=True)
            return [process, machine[0], *on_gpus, *machine[1:], *stages]
        process = _process(job, usage, width, with_trend=False)
        history = Usage(usage.samples, usage.stages)  # which changes less often than the rest
        return [
            process,
            *_timeline(history, width, max(2, min(spare, 30))),
            *stages,
            *on_gpus,
            *machine,
        ]


def _labelled(label: str, parts: Sequence[Line], width: int) -> Line:
    return [*fit([(label, "muted")], _LABEL), *as_many_as_fit(parts, width - _LABEL)]


def _size(name: str, size: int | None) -> Line:
    return [] if size is None else [(f"{name} ", "muted"), (format_size(size), "")]


def _gauge(label: str, used: int, total: int, note: Line, width: int) -> Line:
    amount: Line = [(format_size(used), ""), (f"/{format_size(total)}", "muted")]
    if width < 44:
        return _labelled(label, [amount, note], width)
    bar = progress_bar(used / total, width - _LABEL - 25, pressure_ink(used / total))
    return _labelled(label, [bar + right(amount, 12), note], width)


def _machine(system: SystemMemory, usage: Usage, width: int) -> list[Line]:
    label = "Cgroup" if system.limited else "System"
    lines = [_gauge(label, system.used, system.total, _size("avail", system.available), width)]
    if system.swap_total:
        lines.append(_gauge("Swap", system.swap_used, system.swap_total, [], width))
    if usage.disk_total and usage.disk_free is not None:
        used = usage.disk_total - usage.disk_free
        lines.append(_gauge("Disk", used, usage.disk_total, _size("free", usage.disk_free), width))
    return lines


def _on_gpus(job: Job, usage: Usage, gpus: Sequence[Gpu], width: int) -> list[Line]:
    """Draw what the driver sees the job hold on each GPU, then its own allocator's account."""
    lines = []
    for gpu in gpus if job.state in STARTED and not (job.host and job.managed) else ():
        held = [p.memory for p in gpu.processes if p.job == job.id and p.memory is not None]
        if held and gpu.memory_total:
            lines.append(_gauge(f"GPU {gpu.label}", sum(held), gpu.memory_total, [], width))
    if usage.gpu_allocated is not None:
        names = ("allocated", "reserved", "of") if width >= 48 else ("alloc", "rsvd", "of")
        sizes = (usage.gpu_allocated, usage.gpu_reserved, usage.gpu_total)
        lines.append(_labelled("CUDA", list(map(_size, names, sizes)), width))
    if not lines and job.peak.gpu_memory:
        lines.append(_labelled("GPU", [_size("peak", job.peak.gpu_memory)], width))
    return lines


def _process(job: Job, usage: Usage, width: int, *, with_trend: bool) -> Line:
    highest = max(usage.samples, key=lambda sample: sample.memory)
    now: Line = [(format_size(usage.samples[-1].memory), "bold")] if job.state in STARTED else []
    peak = _size("peak", max(highest.memory, job.peak.memory or 0))
    if not with_trend:
        during: Line = [(" in ", "muted"), (highest.stage, "")] if highest.stage else []
        return _labelled("Process", [join([now, peak + during])], width)
    room = width - _LABEL - width_of(now + peak) - 2
    trend = column_chart([sample.memory for sample in _columns(usage, room)], highest.memory)[0]
    return _labelled("Process", [join([now, [(trend, "secondary")], peak], " ")], width)


def _columns(usage: Usage, width: int) -> list[Sample]:
    """Return the highest sample of each equal slice of time, so that no peak is lost."""
    if width < 1:
        return []
    slices: dict[int, list[Sample]] = {}
    for sample in usage.samples:
        slices.setdefault(_column_at(sample.time, usage, width), []).append(sample)
    columns, latest = [], usage.samples[0]
    for x in range(width):
        within = slices.get(x, [latest])
        columns.append(max(within, key=lambda sample: sample.memory))
        latest = within[-1]
    return columns


def _column_at(moment: float, usage: Usage, width: int) -> int:
    start, end = usage.samples[0].time, usage.samples[-1].time
    return max(0, min(width - 1, int((moment - start) / (end - start or 1) * width)))


@lru_cache(maxsize=1)
def _timeline(usage: Usage, width: int, height: int) -> list[Line]:
    """Draw memory over time, above an axis that marks where each stage began."""
    room = max(1, width - _LABEL)
    columns = _columns(usage, room)
    sizes = [sample.memory for sample in columns]
    rows = column_chart(sizes, max(sizes), height)
    scale = [format_size(max(sizes)), *[""] * (height - 1)]
    axis: Line = [("─", "faint")] * room
    for mark, stage in zip(_STAGE_MARKS, (s for s in usage.stages if s.stage), strict=False):
        x = _column_at(stage.start, usage, room)
        while x < room - 1 and axis[x][0] != "─":
            x += 1
        axis[x] = (mark, "accent")
    length = format_duration(usage.samples[-1].time - usage.samples[0].time)
    inks = dict(zip((stage.stage for stage in usage.stages), cycle(_STAGE_INKS)))
    chart: list[Line] = [
        [
            (cell, inks.get(sample.stage, "secondary"))
            for cell, sample in zip(row, columns, strict=True)
        ]
        for row in rows
    ]
    return [
        [(f"{label:>{_LABEL - 1}} ", "muted"), *merged(row)]
        for label, row in zip([*scale, length], [*chart, axis], strict=True)
    ]


def _stages(usage: Usage, width: int) -> list[Line]:
    """List each stage's peak, on as many lines as they need."""
    named = [stage for stage in usage.stages if stage.stage]
    rows: list[Line] = []
    for place, stage in enumerate(named):
        highest = stage.memory == max(other.memory for other in named)
        part: Line = [
            (_STAGE_MARKS[place : place + 1] + " ", "accent"),
            (f"{stage.stage} ", "muted"),
            (format_size(stage.memory), "bold" if highest else ""),
            (f" GPU {format_size(stage.gpu_memory)}" if stage.gpu_memory else "", "muted"),
        ]
        if rows and _LABEL + width_of(rows[-1] + part) + 2 <= width:
            rows[-1] = join([rows[-1], part])
        else:
            rows.append(part)
    return [_labelled("" if y else "Peaks", [row], width) for y, row in enumerate(rows)]
