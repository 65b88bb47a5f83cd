"""The rows and columns of a report that compares runs."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from gpudeck.engine.model.job import Peak
from gpudeck.engine.model.run import Best

RESULTS = ("best", "final", "score")  # the roles of the columns that hold metrics


class Row(NamedTuple):
    """One run in a report."""

    id: int
    host: str | None
    name: str
    group: str | None
    kind: str
    state: str
    params: Mapping[str, Any]  # those that differ between the runs
    best: Best | None
    metrics: Mapping[str, float]  # the final values
    scores: Mapping[str, float]
    evaluated_by: Mapping[str, int]  # ids by name
    time: float | None  # over all attempts
    gpu_hours: float | None
    peak: Peak
    output: str | None
    note: str | None = None  # why a run that is done is not like the others
    code: str | None = None  # equal for runs of the same scripts and modules
    stale: str | None = None  # what has changed since it gave its result
    tags: tuple[str, ...] = ()
    job_note: str | None = None  # the user's own

    @property
    def ref(self) -> str:
        return f"{self.host}:{self.id}" if self.host else str(self.id)

    def to_json(self) -> dict[str, Any]:
        best = self.best and self.best._asdict()
        return {**self._asdict(), "best": best, "peak": self.peak._asdict()}


class Column(NamedTuple):
    """One column of a report, which reads its value from each row."""

    title: str
    value: Callable[[Any], Any]  # None where a row has none
    unit: Literal["param", "figure", "spread", "seconds", "bytes"] = "param"
    role: Literal["label", "param", "count", "best", "final", "score", "detail", "note"] = "label"
