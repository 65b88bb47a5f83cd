"""Draws a Slurm cluster's GPUs: a line for each partition and type, then one for each node."""

from __future__ import annotations

from gpudeck.engine.model.cluster import Cluster, Stock
from gpudeck.widgets.drawing.gauges import stacked_bar
from gpudeck.widgets.drawing.text import Line, fit, join, right

_PARTS = {"used": ("■", "primary"), "drained": ("▨", "warning"), "barred": ("□", "muted")}
LEGEND: list[Line] = [
    [(mark, ink), (f" {name}", "muted")]
    for name, (mark, ink) in {**_PARTS, "free": ("·", "muted")}.items()
]


def cluster_lines(cluster: Cluster, width: int) -> list[Line]:
    """Draw a line for each partition and then each node, so that a short panel has the former."""
    partitions = cluster.partitions
    nodes = {(stock.node, stock.type): stock for stock in cluster.nodes}.values()
    names = [_name(stock) for stock in (*partitions, *nodes)]
    label = min(max(map(len, names), default=0), width // 2)
    return [_line(stock, label, width) for stock in (*partitions, *nodes)]


def _name(stock: Stock) -> str:
    return f"{stock.partition if stock.node is None else ' ' + stock.node} {stock.type}".rstrip()


def _line(stock: Stock, label: int, width: int) -> Line:
    name = fit([(_name(stock), "bold" if stock.node is None else "muted")], label)
    free: Line = [(str(stock.free), "success" if stock.free else "muted")]
    count = right([*free, (f"/{stock.total} free", "muted")], 12)
    bar = min(24, max(1, width - label - 14))
    parts = [(getattr(stock, part), mark, ink) for part, (mark, ink) in _PARTS.items()]
    note: Line = [(stock.note, "warning")] if stock.note and width > label + bar + 20 else []
    return fit(join([name, stacked_bar(parts, stock.total, bar), count, note], " "), width)
