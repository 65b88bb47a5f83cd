"""What is understood of a run from the things that it writes. What is unknown is None."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.common.strict_json import read_number

CAUSE_WORDS = {
    "cuda_oom": "CUDA out of memory",
    "host_oom": "out of RAM",
    "cuda_error": "CUDA error",
    "no_cuda": "torch cannot use the GPU",
    "nccl": "NCCL failure",
    "port_in_use": "port in use",
    "disk_full": "disk full",
    "missing_module": "missing module",
    "missing_file": "missing file",
    "bad_arguments": "bad arguments",
    "auth": "access denied",
    "diverged": "diverged",
    "time_limit": "time limit",
    "stalled": "stalled",
    "left_running": "left idle work in the background",
    "preempted": "preempted by the scheduler",
    "signal": "killed by a signal",
    "exception": "exception",
}


class Progress(NamedTuple):
    """Tells how far a run has come."""

    step: int | None = None
    total: int | None = None
    eta: float | None = None  # seconds
    stage: str | None = None
    # Where these are known and `per_epoch` is set, `step` and `total` count within one epoch.
    epoch: float | None = None
    total_epochs: int | None = None
    per_epoch: bool = False
    # `epoch` is as the run prints it, which may count from 0 or from 1. This one is unambiguous.
    epochs_done: int | None = None

    @property
    def fraction(self) -> float | None:
        """How much of the whole run is done."""
        if self.step is None or not self.total:
            return None
        part = min(1.0, self.step / self.total)
        if not self.per_epoch:
            return part
        if self.epochs_done is None or not self.total_epochs:
            return None
        return min(1.0, (self.epochs_done + part) / self.total_epochs)


class Best(NamedTuple):
    """Holds a run's best value of one metric, and where it was reached."""

    metric: str | None
    value: float
    step: int | None = None
    checkpoint: str | None = None
    mode: str | None = None  # "min" or "max"


class Diagnosis(NamedTuple):
    """Tells why a run failed, with the evidence and what to do about it."""

    cause: str  # a key of CAUSE_WORDS
    evidence: str | None
    line: int | None  # in the attempt's log, from 1
    advice: str
    offset: int | None = None  # of that line, in bytes
    subject: str | None = None  # what is missing, wrong or refused

    @property
    def words(self) -> str:
        """The cause as people read it, such as "missing module: seaborn"."""
        words = CAUSE_WORDS.get(self.cause, self.cause)
        return f"{words}: {self.subject}" if self.subject else words


class Origin(NamedTuple):
    """Tells where a figure was read."""

    source: str  # "log", "events", or a kind of metric file
    text: str | None = None  # the words around it in the log, with the number between >> and <<
    slot: int | None = None  # which of the line's numbers it is, from 1
    line: int | None = None  # from 1; `inspect` alone gives this and the offset
    offset: int | None = None  # of that line, in bytes

    @property
    def place(self) -> str:
        where = self.source if self.line is None else f"line {self.line}"
        return where if self.slot is None else f"{where}, number {self.slot}"


class RunSummary(NamedTuple):
    """Holds all that is known of a run so far, apart from its history."""

    progress: Progress | None = None
    metrics: Mapping[str, float] = {}  # the latest value of each
    best: Best | None = None
    diagnosis: Diagnosis | None = None
    checkpoint: str | None = None  # the newest whole one that this job wrote
    links: Mapping[str, str] = {}
    result: Mapping[str, Any] | None = None
    checkpoint_time: float | None = None  # when it was saved, by its disk's clock
    # The least and the most of each metric that came with no step, and so is in no history.
    stepless: Mapping[str, Sequence[float]] = {}
    best_time: float | None = None  # when the best checkpoint was saved, if its name has no step
    origins: Mapping[str, Origin] = {}  # of the step, the epoch, their totals and the main metrics

    def to_json(self) -> dict[str, Any]:
        fields = {
            name: value._asdict() if isinstance(value, Progress | Best | Diagnosis) else value
            for name, value in self._asdict().items()
        }
        return {**fields, "origins": {name: each._asdict() for name, each in self.origins.items()}}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "RunSummary":
        best = data.get("best")
        metrics = (
            (name, read_number(value)) for name, value in (data.get("metrics") or {}).items()
        )
        return cls(
            progress=from_fields(Progress, data.get("progress")),
            metrics={name: value for name, value in metrics if value is not None},
            best=from_fields(Best, best and {**best, "value": read_number(best["value"])}),
            diagnosis=from_fields(Diagnosis, data.get("diagnosis")),
            checkpoint=data.get("checkpoint"),
            links=data.get("links") or {},
            result=data.get("result"),
            checkpoint_time=data.get("checkpoint_time"),
            stepless=data.get("stepless") or {},
            best_time=data.get("best_time"),
            origins={
                name: from_fields(Origin, each)
                for name, each in (data.get("origins") or {}).items()
            },
        )


def from_fields(cls: Any, data: Mapping[str, Any] | None) -> Any:
    """Build a named tuple from stored JSON, ignoring any fields that a later version added."""
    return cls(**{key: data[key] for key in cls._fields if key in data}) if data else None
