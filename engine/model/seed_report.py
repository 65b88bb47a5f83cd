"""The rows of a report over seeds, and the curves of a plot."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

FIGURE_FORMATS = ("png", "svg", "pdf")


class Spread(NamedTuple):
    """One figure over the seeds that reported it."""

    mean: float
    std: float | None  # the sample deviation, which one seed does not have
    n: int


class BestSpread(NamedTuple):
    """The best values of one metric, over seeds."""

    metric: str | None
    mean: float
    std: float | None
    n: int
    mode: str | None


class LeftOut(NamedTuple):
    """A run of a setting that its figures do not count."""

    job: str
    seed: Any
    reason: str


class SeedRow(NamedTuple):
    """The runs that differ in their seed alone."""

    name: str
    group: str | None
    kind: str
    params: Mapping[str, Any]  # those that differ between the rows
    n: int
    seeds: Sequence[Any]
    jobs: Sequence[str]  # the runs that count, in the order of `seeds`
    best: BestSpread | None
    metrics: Mapping[str, Spread]  # of the final values
    scores: Mapping[str, Spread]
    time: float | None  # of one run, on average
    gpu_hours: float | None  # of all that count
    code: str | None
    stale: str | None
    left_out: Sequence[LeftOut]
    note: str | None

    def to_json(self) -> dict[str, Any]:
        return {
            **self._asdict(),
            "best": self.best and self.best._asdict(),
            "metrics": {name: each._asdict() for name, each in self.metrics.items()},
            "scores": {name: each._asdict() for name, each in self.scores.items()},
            "left_out": [each._asdict() for each in self.left_out],
        }


class Series(NamedTuple):
    """One line of a plot: a run's values of a metric, or their mean over a setting's seeds."""

    label: str  # what tells it from the others
    metric: str
    steps: Sequence[float]
    values: Sequence[float]
    std: Sequence[float] | None  # at each step, where there are several seeds
    jobs: Sequence[str]
