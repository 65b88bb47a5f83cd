"""Draws what a zoomed panel adds: a table of the GPUs' sensors, and the host's load."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from gpudeck.engine.model.gpu_activity import GpuSensors, HostLoad
from gpudeck.widgets.drawing.text import UNKNOWN, Line, as_many_as_fit


def _known(value: object, before: str = "", after: str = "") -> str:
    return UNKNOWN if value is None else f"{before}{value}{after}"


def _pair(first: int | None, second: int | None) -> str:
    return UNKNOWN if first is second is None else f"{_known(first)}/{_known(second)}"


_COLUMNS: dict[str, Callable[[GpuSensors], str]] = {
    "SM MHz": lambda s: _pair(s.sm_clock, s.sm_clock_max),
    "MEM MHz": lambda s: _pair(s.memory_clock, s.memory_clock_max),
    "PERF": lambda s: _known(s.performance_state, before="P"),
    "FAN": lambda s: _known(s.fan, after="%"),
    "MEM BW": lambda s: _known(s.memory_bandwidth, after="%"),
    "ECC CORR/UNCORR": lambda s: _pair(s.ecc_corrected, s.ecc_uncorrected),
    "MODE": lambda s: _known(s.mode),
}


class SensorTable:
    """Aligns the sensors of the GPUs that have any."""

    def __init__(self, sensors: Mapping[int, GpuSensors]) -> None:
        self._sensors = sensors
        self._widths = {
            title: max([len(title), *(len(text(each)) for each in sensors.values())])
            for title, text in _COLUMNS.items()
        }
        self.header: Line = [(f"  {title:>{self._widths[title]}}", "muted") for title in _COLUMNS]

    def row(self, index: int) -> Line:
        sensors = self._sensors.get(index, GpuSensors())
        inks = {
            "ECC CORR/UNCORR": "error" if sensors.ecc_uncorrected else "",
            "MODE": "" if sensors.mode in ("default", None) else "warning",
        }
        return [
            (f"  {text(sensors):>{self._widths[title]}}", inks.get(title, ""))
            for title, text in _COLUMNS.items()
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
