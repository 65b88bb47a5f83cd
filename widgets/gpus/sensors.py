"""Draws what a zoomed panel adds: a table of the GPUs' sensors, and the host's load."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from gpudeck.engine.model.gpu import Gpu
from gpudeck.engine.model.gpu_activity import GpuSensors, HostLoad
from gpudeck.widgets.drawing.text import UNKNOWN, Line, as_many_as_fit, join


def _known(value: object, before: str = "", after: str = "") -> str:
    return UNKNOWN if value is None else f"{before}{value}{after}"


def _pair(first: int | None, second: int | None) -> str:
    return UNKNOWN if first is second is None else f"{_known(first)}/{_known(second)}"


def _watts(power: float | None) -> int | None:
    return None if power is None else round(power)


_COLUMNS: dict[str, Callable[[Gpu, GpuSensors], str]] = {
    "GPU": lambda g, _: str(g.index),
    "TEMP": lambda g, _: _known(g.temperature, after="°C"),
    "WATTS": lambda g, _: _pair(_watts(g.power), _watts(g.power_limit)),
    "FAN": lambda _, s: _known(s.fan, after="%"),
    "SM MHz": lambda _, s: _pair(s.sm_clock, s.sm_clock_max),
    "MEM MHz": lambda _, s: _pair(s.memory_clock, s.memory_clock_max),
    "MEM BW": lambda _, s: _known(s.memory_bandwidth, after="%"),
    "ECC C/U": lambda _, s: _pair(s.ecc_corrected, s.ecc_uncorrected),
    "MODE": lambda _, s: _known(s.mode),
    "PERF": lambda _, s: _known(s.performance_state, before="P"),
}


def sensor_table(gpus: Sequence[Gpu], sensors: Mapping[int, GpuSensors], width: int) -> list[Line]:
    """Draw a header, and a row for each whole GPU."""
    rows: list[Line] = [[(title, "muted") for title in _COLUMNS]]
    for index, gpu in {gpu.index: gpu for gpu in gpus}.items():
        read = sensors.get(index, GpuSensors())
        inks = {
            "GPU": "bold",
            "ECC C/U": "error" if read.ecc_uncorrected else "",
            "MODE": "" if read.mode in ("default", None) else "warning",
        }
        rows.append([(text(gpu, read), inks.get(title, "")) for title, text in _COLUMNS.items()])
    sizes = [max(len(text) for text, _ in column) for column in zip(*rows, strict=True)]
    gap = "  " if sum(sizes) + 2 * len(sizes) <= width else " "
    return [
        join(([(text.rjust(size), ink)] for (text, ink), size in zip(row, sizes, strict=True)), gap)
        for row in rows
    ]


def host_line(host: HostLoad, width: int) -> Line:
    """Draw how busy the machine's processors are."""
    cpu = UNKNOWN if host.cpu is None else f"{host.cpu:.0f}%"
    load = " ".join(f"{value:.2f}" for value in host.load)
    parts: list[Line] = [
        [("Host CPU ", "muted"), (cpu, ""), (f" of {host.cpus}", "muted")],
        [("load ", "muted"), (load, "warning" if host.load[0] > host.cpus else "")],
    ]
    return as_many_as_fit(parts, width)
