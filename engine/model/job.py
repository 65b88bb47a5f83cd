"""A job as the deck shows it. Times are seconds since the epoch; what is unknown is None."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Best, Diagnosis, Origin, Progress
from gpudeck.engine.model.state import ENDED, State
from gpudeck.engine.model.usage import Consumption
from gpudeck.engine.model.warning import JobWarning


class Request(NamedTuple):
    """The resources that a job asked for."""

    gpus: int
    gpu_memory: int | None = None
    cpus: int | None = None
    memory: int | None = None
    time: float | None = None


class Peak(NamedTuple):
    """The most RAM and GPU memory that an attempt used, in bytes."""

    memory: int | None = None
    gpu_memory: int | None = None


class Attempt(NamedTuple):
    """One start of a job, and how it ended."""

    number: int
    state: State
    reason: str | None
    gpus: tuple[int, ...]
    started_at: float
    ended_at: float | None
    exit_code: int | None
    signal: int | None
    log: str


class Preview(NamedTuple):
    """What a job would get if it were queued. Of several, it describes one."""

    cwd: str
    gpus: int
    environment: Mapping[str, str]  # with secrets masked
    warnings: tuple[str, ...]
    names: tuple[str, ...] = ()  # of all the jobs
    options: JobOptions = JobOptions()  # as settled, with a name and a target, and without `env`
    after: tuple[int, ...] = ()  # the jobs of the deck that it would wait for


class JobRow(NamedTuple):
    """The fields of a job that a list shows, cheap enough to hold for every job in the deck."""

    id: int
    host: str | None  # set for a job of another host that shares the home
    name: str
    group: str | None
    sweep: str | None  # the name that the points of one sweep share
    kind: str
    state: State
    reason: str | None  # why it waits or failed; on a running job, a warning
    priority: int
    attempt: int
    gpus: tuple[int, ...]
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    progress: Progress | None
    loss: float | None
    warnings: tuple[JobWarning, ...] = ()
    utilization: int | None = None  # of its GPUs lately, in percent
    managed: bool = True
    remote_id: str | None = None  # what its source calls a job that gpudeck did not start
    stale: str | None = None  # what has changed since it gave its result
    tags: tuple[str, ...] = ()
    note: str | None = None

    @property
    def ref(self) -> str:
        """What names this job in a command."""
        return _ref(self)


class Job(NamedTuple):
    """Everything about one job. Secrets are already masked."""

    id: int
    name: str
    group: str | None
    kind: str
    state: State
    reason: str | None
    priority: int
    attempt: int
    after: tuple[int, ...]
    request: Request
    gpus: tuple[int, ...]
    target: str
    remote_id: str | None
    pid: int | None
    command: tuple[str, ...]
    cwd: str
    log: str | None
    output: str | None
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    exit_code: int | None
    signal: int | None
    progress: Progress | None
    metrics: Mapping[str, float]
    best: Best | None
    peak: Peak
    diagnosis: Diagnosis | None
    params: Mapping[str, Any]
    provenance: Mapping[str, Any] | None
    host: str | None  # set for a job of another host that shares the home
    sweep: str | None
    command_line: str  # the command as a person would type it
    options: Mapping[str, Any]  # the job options that are not at their default
    attempts: tuple[Attempt, ...]
    links: Mapping[str, str]
    result: Mapping[str, Any] | None
    simulated: bool  # its GPUs are
    warnings: tuple[JobWarning, ...] = ()
    managed: bool = True  # gpudeck started it
    script: str | None = None  # the path of the batch script that it runs
    usage: Consumption = Consumption()
    has_counter: bool | None = None  # while it runs: its steps were seen to rise, so hangs show
    origins: Mapping[str, Origin] = {}  # where its step, total and main metrics were read
    code: str | None = None  # equal for runs of the same scripts and modules
    stale: str | None = None  # what has changed since it gave its result
    tags: tuple[str, ...] = ()
    note: str | None = None  # the user's own

    @property
    def ref(self) -> str:
        """What names this job in a command."""
        return _ref(self)

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = _to_json(self)
        return data


def stale_words(stale: str | None) -> str | None:
    """Return the mark of a stale result, as every list shows it."""
    return stale and f"stale: {stale}"


def _ref(job: Job | JobRow) -> str:
    if not job.host:
        return str(job.id)
    return f"{job.host}:{job.id if job.managed else job.remote_id or job.id}"


def _to_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {
            key: iso_time(item) if key.endswith("_at") else _to_json(item)
            for key, item in value._asdict().items()
        }
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    return [_to_json(item) for item in value] if isinstance(value, tuple) else value


def iso_time(seconds: float | None) -> str | None:
    """Write a time in ISO 8601, in the local zone."""
    from datetime import datetime

    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="milliseconds")
