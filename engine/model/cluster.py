"""A Slurm cluster's GPUs, as last reported."""

from typing import Any, NamedTuple

from gpudeck.common.memory import SystemMemory
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.run import from_fields


class Stock(NamedTuple):
    """Counts the free, used and drained GPUs of one type, on one node or in one partition."""

    partition: str
    node: str | None  # None in a partition's total
    type: str  # "" where the site names none
    free: int
    used: int
    drained: int  # not in use, on a node that takes no new jobs
    note: str | None = None  # why some are drained or barred
    barred: int = 0  # idle, but a limit or the node's lack of CPUs or memory keeps them from us

    @property
    def total(self) -> int:
        return self.free + self.used + self.drained + self.barred


class Node(NamedTuple):
    """A compute node, as one job's supervisor sees it: only that job's GPUs."""

    host: str | None
    gpus: GpuReport
    memory: SystemMemory


class Cluster(NamedTuple):
    """Holds the GPU counts of a cluster's nodes, and when they were reported."""

    time: float | None = None  # of the last answer
    nodes: tuple[Stock, ...] = ()
    problem: str | None = None  # why that answer is stale

    @property
    def partitions(self) -> tuple[Stock, ...]:
        """The nodes' counts, summed by partition and type."""
        totals: dict[tuple[str, str], Stock] = {}
        for node in self.nodes:
            key = node.partition, node.type
            so_far = totals.get(key, Stock(node.partition, None, node.type, 0, 0, 0))
            totals[key] = so_far._replace(
                free=so_far.free + node.free,
                used=so_far.used + node.used,
                drained=so_far.drained + node.drained,
                barred=so_far.barred + node.barred,
                note=so_far.note or (node.note if node.barred else None),
            )
        return tuple(totals.values())

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "nodes": [node._asdict() for node in self.nodes]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Cluster":
        nodes = tuple(from_fields(Stock, node) for node in data["nodes"])
        return cls(data["time"], nodes, data["problem"])
