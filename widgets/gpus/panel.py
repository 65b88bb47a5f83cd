"""Draws the GPUs, in the most detail at which all of them fit, above a list of their processes."""

from __future__ import annotations

import time
from collections import deque
from typing import ClassVar

from textual import events

from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.gpu_activity import GpuActivity, ListedProcess
from gpudeck.widgets.drawing.text import (
    Line,
    as_many_as_fit,
    fit,
    format_clock,
    inked,
    join,
    notice,
    paragraph,
)
from gpudeck.widgets.gpus import cluster, lines, summary
from gpudeck.widgets.gpus.process_cursor import ProcessCursor
from gpudeck.widgets.gpus.process_rows import ProcessTable
from gpudeck.widgets.keys import Keys, key
from gpudeck.widgets.panel import Panel

_REPORTS_KEPT = 240
_SHORTEST_LIST = 4  # with its header
_LATE = 3.0  # seconds
_PAN = 20  # characters


class GpuPanel(Panel):
    """Shows a machine's GPUs and their processes, and a cluster's GPUs if there is one.

    The keys that move first scroll what is above the list, if that does not fit, and then the list.
    """

    BINDINGS: ClassVar[Keys] = [
        key("s", "gpus.sort", "Sort by GPU, memory, SM, CPU, RAM, age, user or pid", "sort"),
        key("S", "gpus.reverse", "Reverse the order"),
        key("v", "gpus.tree", "Show the processes as a tree, or flat", "tree"),
        key("right", "gpus.right", "Scroll the commands right", action="pan(1)"),
        key("left", "gpus.left", "Scroll the commands left", action="pan(-1)"),
    ]

    def __init__(self, heading: str, *, id: str | None = None) -> None:
        super().__init__(heading, id=id)
        self.zoomed = False
        self.cursor = ProcessCursor()
        self._report: GpuReport | None = None
        self._activity: GpuActivity | None = None
        self._history: dict[str, deque[int | None]] = {}
        self._cluster: Cluster | None = None
        self._node: str | None = None
        self._shift = 0  # of the commands, to the left
        self._list_top = 0
        # As last drawn:
        self._rows_above, self._hidden_above, self._list_height = 0, 0, 0

    def show(
        self, report: GpuReport, cluster: Cluster | None = None, node: str | None = None
    ) -> None:
        """Show a new report. With `node`, it is of the compute node of the job in view.

        While activity is shown, the report is drawn together with the next, unless that is late.
        """
        self._report, self._cluster, self._node = report, cluster, node
        for gpu in report.gpus:
            self._history.setdefault(gpu.uuid, deque(maxlen=_REPORTS_KEPT)).append(gpu.utilization)
        if node or not self._activity:
            self.show_activity(None)
        elif time.time() > self._activity.time + _LATE:
            self.redraw()

    def show_activity(self, activity: GpuActivity | None) -> None:
        """Show what this machine's processes do, or with None only what the report says."""
        self._activity = None if self._node else activity
        if self._activity:
            self.cursor.show(self._activity.processes)
        elif self._report:
            gpus = self._report.gpus
            self.cursor.show([ListedProcess.as_reported(g, p) for g in gpus for p in g.processes])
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

    def body(self, width: int, height: int) -> list[Line]:
        count = len(self.cursor.entries)
        kept = min(count + 2, max(3, height * 2 // 5)) if count and self._in_use else 0
        above = self._above(width, max(1, height - kept))
        room = max(1, height - min(kept, _SHORTEST_LIST))
        self._hidden_above = max(0, len(above) - room)
        above = above[self.window(len(above), room)]
        if len(above) + 7 < height or len(above) + count + 1 < height:
            above.append([])
        self._rows_above = len(above)
        self._list_height = max(0, height - len(above) - 1) if count else 0
        return above + self._list(width, self._list_height) if self._list_height else above

    @property
    def _in_use(self) -> bool:
        return self.has_focus or self.zoomed

    def _above(self, width: int, height: int) -> list[Line]:
        if self._report is None:
            return []
        gpus, below = self._report.gpus, list[Line]()
        if self._cluster is None and not gpus:
            problem = self._report.problem or "No GPUs were found."
            return notice(f"{problem} CPU jobs still run.", width, height)
        if self._in_use:
            if gpus and self._report.problem:
                below += paragraph(self._report.problem, width, "warning")
            below += summary.notes(gpus, width)
        if self.zoomed and self._activity:
            below += summary.zoomed_rows(gpus, self._activity, width)
        if self._cluster:
            asked = self._cluster.time and "Slurm lists no GPUs."
            problem = self._cluster.problem or asked or "Asking Slurm…"
            stock = cluster.cluster_lines(self._cluster, width) or notice(problem, width, 1)
            below += [[], *stock] if gpus else stock
        if not gpus:
            return below
        room = max(height - len(below), -(-len(gpus) // 2) if self.zoomed else 1)
        return summary.gpu_rows(gpus, self._history, width, room) + below

    def _list(self, width: int, height: int) -> list[Line]:
        """Draw a header and `height` rows, of which the last may spell out the chosen command."""
        entries, place = self.cursor.entries, self.cursor.place
        table = ProcessTable(entries, width, time.time(), self._shift)
        in_full = table.command_in_full(place, height // 4) if self.has_focus else []
        height -= len(in_full)
        top = min(self._list_top, place, max(0, len(entries) - height))
        self._list_top = top = max(top, place - height + 1)
        rows = [table.row(at) for at in range(top, min(top + height, len(entries)))]
        if self.has_focus:
            rows[place - top] = inked(fit(rows[place - top], width), "cursor")
        if len(entries) > height:
            self.extent = top / len(entries), (top + height) / len(entries)
        return [table.header(), *rows, *in_full]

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
        state = self._list_state() if self.has_focus and self.cursor.entries else []
        return as_many_as_fit([state, *lines.LEGEND] if state else lines.LEGEND, width)

    def _list_state(self) -> Line:
        cursor = self.cursor
        order = f"by {cursor.order}{', reversed' if cursor.reverse else ''}"
        place = f"{cursor.place + 1}/{len(cursor.entries)}"
        return join(
            [[(text, "muted")] for text in ("tree" * cursor.tree, order, place) if text], " · "
        )

    def action_move(self, rows: int) -> None:
        if rows > 0:
            scrolled = min(rows, self._hidden_above - self.top)
        else:
            scrolled = min(0, rows + self.cursor.place)
        self.cursor.move(rows - scrolled)
        super().action_move(scrolled)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, (self._list_height or self.inner_size[1]) - 1))

    def on_click(self, event: events.Click) -> None:
        if 0 <= (row := event.y - 2 - self._rows_above) < self._list_height:
            self.cursor.move(self._list_top + row - self.cursor.place)
            self.redraw()

    def action_pan(self, direction: int) -> None:
        longest = max((len(e.process.command_line or "") for e in self.cursor.entries), default=0)
        self._shift = max(0, min(self._shift + direction * _PAN, (longest - 1) // _PAN * _PAN))
        self.redraw()

    def action_sort(self) -> None:
        self.cursor.next_order()
        self.redraw()

    def action_reverse(self) -> None:
        self.cursor.reverse = not self.cursor.reverse
        self.cursor.rearrange()
        self.redraw()

    def action_tree(self) -> None:
        self.cursor.tree = not self.cursor.tree
        self.cursor.rearrange()
        self.redraw()
