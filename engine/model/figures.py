"""The figures of a job that a list can show as columns, and how runs rank by them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

KINDS = {
    "param": "parameter",
    "best": "best value",
    "final": "latest value",
    "score": "evaluation's score",
    "usage": "usage",
}


class Figure(NamedTuple):
    """Names one parameter, metric or usage figure, which any job may have."""

    kind: str  # a key of KINDS
    name: str

    @property
    def key(self) -> str:
        """The text that stands for it where it is remembered."""
        return f"{self.kind}:{self.name}"

    @classmethod
    def from_key(cls, key: str) -> Figure | None:
        kind, _, name = key.partition(":")
        return cls(kind, name) if kind in KINDS and name else None


Values = Mapping[Figure, Any]

LOSS = Figure("final", "loss")
USAGE = (
    RAM := Figure("usage", "peak RAM"),
    GPU_MEMORY := Figure("usage", "peak GPU memory"),
    GPU_TIME := Figure("usage", "GPU time"),
    IDLE_TIME := Figure("usage", "idle GPU time"),
    UTILIZATION := Figure("usage", "mean GPU use"),
    CORES := Figure("usage", "CPU cores"),
    RUN_TIME := Figure("usage", "run time"),
)


class Ranking(NamedTuple):
    """Tells what sets some runs apart, and in which order a report would list them."""

    params: tuple[Figure, ...] = ()  # those that differ
    results: tuple[Figure, ...] = ()  # what they are ranked by, the most common first
    places: Mapping[str, int] = {}  # by ref; a run with no result has none


class Order(NamedTuple):
    """Tells how jobs sort by one figure."""

    figure: Figure
    places: Mapping[str, int]  # by ref; a job that lacks the figure has none
    unread: int = 0  # how many jobs are still to be read
