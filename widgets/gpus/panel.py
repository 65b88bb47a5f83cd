"""Draws the GPUs, in the most detail at which all of them fit."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence

from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.model.gpu import Gpu, GpuReport
from gpudeck.widgets.drawing.text import Line, as_many_as_fit, format_clock, join, notice
from gpudeck.widgets.gpus import cluster, lines
from gpudeck.widgets.panel import Panel

_REPORTS_KEPT = 240


class GpuPanel(Panel):
    """Shows a machine's GPUs and their processes, and a cluster's GPUs if there is one."""

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        self._report: GpuReport | None = None
        self._history: dict[str, deque[int | None]] = {}
        self._cluster: Cluster | None = None
        self._node: str | None = None

    def show(
        self, report: GpuReport, cluster: Cluster | None = None, node: str | None = None
    ) -> None:
        """Show a new report. With `node`, it is of the compute node of the job in view."""
        self._report, self._cluster, self._node = report, cluster, node
        for gpu in report.gpus:
            self._history.setdefault(gpu.uuid, deque(maxlen=_REPORTS_KEPT)).append(gpu.utilization)
        self.redraw()

    @property
    def wanted_heights(self) -> list[int]:
        """List the heights, frame included, that it would use well, with most detail first."""
        count = len(self._report.gpus) if self._report else 0
        if self._cluster:
            least = 2 + max(2, len(self._cluster.partitions)) + count
            return [least + len(self._cluster.nodes) + count * lines.CARD_HEIGHT, least + 2, least]
        if not count:
            return [6]
        in_columns = [-(-count // across) for across in (1, 2, 3)]
        return [2 + rows for rows in (count * lines.CARD_HEIGHT, *in_columns)]

    def content(self, width: int, height: int) -> list[Line]:
        if self._report is None:
            return []
        gpus = self._report.gpus
        if self._cluster is None:
            problem = self._report.problem or "No GPUs were found."
            empty = notice(f"{problem} CPU jobs still run.", width, height)
            return self._gpu_rows(gpus, width, height) if gpus else empty
        stock = cluster.cluster_lines(self._cluster, width)
        if not stock:
            asked = self._cluster.time and "Slurm lists no GPUs."
            stock = notice(self._cluster.problem or asked or "Asking Slurm…", width, 1)
        room = max(1, height - len(stock) - 1)
        return [*self._gpu_rows(gpus, width, room), [], *stock] if gpus else stock

    def _gpu_rows(self, gpus: Sequence[Gpu], width: int, height: int) -> list[Line]:
        label = max(len(gpu.label) for gpu in gpus)
        if height >= len(gpus) * lines.CARD_HEIGHT or self.outer_size.width == self.app.size.width:
            cards = (lines.card(gpu, self._history[gpu.uuid], label, width) for gpu in gpus)
            rows = [row for card in cards for row in card]
        else:
            across = min(-(-len(gpus) // height), max(1, (width + 2) // (lines.NARROWEST_LINE + 2)))
            each, down = (width + 2) // across - 2, -(-len(gpus) // across)
            cells = [lines.line(gpu, self._history[gpu.uuid], label, each) for gpu in gpus]
            rows = [join(cells[y::down]) for y in range(down)]
        processes = lines.process_table(gpus)
        return [*rows, [], *processes] if processes else rows

    def caption(self) -> Line:
        if self._cluster:
            return [(self._node or "cluster", "muted")]
        simulated = self._report and any(gpu.simulated for gpu in self._report.gpus)
        return [("simulated", "warning")] if simulated else []

    def status(self) -> Line:
        if self._cluster and self._cluster.time:
            stale = self._cluster.problem is not None
            when = format_clock(self._cluster.time, time.time())
            return [(f"stale, from {when}", "warning") if stale else (f"at {when}", "muted")]
        if not (self._report and (gpus := self._report.gpus)):
            return []
        return [(f"{sum(gpu.available for gpu in gpus)} of {len(gpus)} free", "muted")]

    def footnote(self, width: int) -> Line:
        if self._cluster and not (self._report and self._report.gpus):
            return as_many_as_fit(cluster.LEGEND, width)
        if not (self._report and self._report.gpus):
            return []
        if self._report.problem:
            return [(f"! {self._report.problem}", "warning")]
        return as_many_as_fit(lines.LEGEND, width)
