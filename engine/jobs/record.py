"""A job as it is stored: what was asked, and what has happened to it."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from gpudeck.common.options import integer
from gpudeck.common.strict_json import read_number
from gpudeck.engine.model.batch_script import BatchScript
from gpudeck.engine.model.draft import Dependency
from gpudeck.engine.model.experiment import ExperimentFacts
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import Progress, from_fields
from gpudeck.engine.model.state import State

FORMAT = 1  # of `job.json`. Adding a field with a default needs no new version.
LOCAL = "local"  # the name of this machine as a target
LABELS = "labels"  # the key of a job's tags and note
OUTSIDE = 0  # among the parents in the store, it stands for any job outside the deck

Stop = Literal["cancel", "preempt", "prune"]
HeldBy = Literal["user", "sweep"]  # a sweep holds its other points when several fail alike


def is_local(target: str | None) -> bool:
    """Say whether a target's name means this machine. An imported run has no target."""
    return target in (LOCAL, None)


class Spec(NamedTuple):
    """Holds a checked request, with a name, a GPU count, a target and absolute paths."""

    kind: str
    options: JobOptions
    command: tuple[str, ...] = ()  # for a shell string: (shell, "-c", string)
    shell: bool = False
    backend: Mapping[str, Any] | None = None  # a backend's options, as they were given
    python: str | None = None  # the interpreter of a backend job
    needs: tuple[Dependency, ...] = ()
    submitter: str | None = None  # names the stored environment; None for an imported run
    visible: tuple[str, ...] | None = None  # the submitter's CUDA_VISIBLE_DEVICES
    snapshot: tuple[str, str] | None = None  # the work tree, and the copy of it
    sweep: str | None = None
    params: Mapping[str, Any] = {}  # beyond those that the command shows
    terminal: str | None = None  # for `gpudeck shell`: the identity of the waiting client
    key: str | None = None  # what an experiment file knows this job by, across submissions
    experiment: ExperimentFacts = ExperimentFacts()  # stored under the key "extra"
    script: BatchScript | None = None

    @property
    def is_local(self) -> bool:
        return is_local(self.options.target)

    @property
    def undrawn(self) -> bool:
        """Whether it belongs to a search that has yet to choose its values."""
        return self.experiment.trial is not None and self.experiment.trial.values is None

    @property
    def wants_snapshot(self) -> bool:
        """Whether its code is to be frozen, as that of a sweep's commands is by default."""
        asked = self.options.snapshot
        of_a_sweep = bool(self.sweep or self.experiment.follows_sweep)
        return of_a_sweep and self.backend is None and not self.script if asked is None else asked

    @property
    def parents(self) -> tuple[int, ...]:
        """The ids of the jobs that it waits for."""
        return tuple(sorted({job for need in self.needs for job in need.jobs}))

    @property
    def outside_parents(self) -> tuple[str, ...]:
        """The jobs outside the deck that it waits for, such as `slurm:4411`."""
        return (*self.options.after, *self.options.after_any)


class AttemptRecord(NamedTuple):
    """Holds where and when one attempt ran, and how it ended."""

    number: int
    token: str  # in the environment of all its processes
    boot: str
    started_at: float
    gpus: tuple[int, ...] = ()
    uuids: tuple[str, ...] = ()
    simulated: bool = False
    remote_id: str | None = None
    state: State = "running"
    reason: str | None = None
    cause: str | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    signal: int | None = None
    devices: tuple[str, ...] = ()  # what CUDA calls its GPUs, where the local queue chose them
    hides_gpus: bool = True  # False on a machine that has no GPUs that we know


class ClusterSubmission(NamedTuple):
    """A job as handed to a cluster. It lasts through requeues, and so through several attempts."""

    token: str
    since: float  # when it was decided on, and then when the cluster had it
    shape: str
    task: int | None = None  # its index in an array
    id: str | None = None  # None until the cluster is known to have it
    parents: Mapping[str, str] = {}  # by job id: the cluster's id that this one waits for
    nice: int = 0
    own_nice: int = 0  # the part of it that the user asked for
    requeue: bool | None = None  # what the user has said, if anything, of starting it again
    suspended: bool = False  # it is paused by the cluster, not by us
    held: bool = False
    withdrawn: bool = False  # it must not run
    cancelled: bool = False
    packed: bool = False  # it shares the token and the id with the other jobs of its allocation


class Record(NamedTuple):
    """Holds a job as it is stored: its spec, its state and its attempts."""

    id: int
    spec: Spec
    submitted_at: float
    queued_at: float  # when it last became ready to start
    boot: str = ""  # of the machine that it was queued on
    state: State = "queued"
    reason: str | None = None
    ready: bool = False  # queued, and waiting for no other job
    held_by: HeldBy = "user"  # while it is held
    failures: int = 0  # retries used
    continued: int = 0  # new allocations used, after time limits
    remote: ClusterSubmission | None = None
    stop: Stop | None = None  # asked of the running attempt
    attempts: tuple[AttemptRecord, ...] = ()
    ended_at: float | None = None
    # Where the last attempt ended, so that a list of jobs needs no job folder.
    progress: Progress | None = None
    loss: float | None = None
    outside: Mapping[str, State] = {}  # those of its `outside_parents` that ended, or are blocked
    first_attempt: int = 1  # of its present run; nothing is kept or resumed from those before
    tags: tuple[str, ...] = ()
    note: str | None = None

    @property
    def attempt(self) -> AttemptRecord:
        """The latest attempt."""
        return self.attempts[-1]

    def with_attempt(self, **changes: Any) -> "Record":
        """Return a copy with these fields of the latest attempt changed."""
        return self._replace(attempts=(*self.attempts[:-1], self.attempt._replace(**changes)))

    def to_json(self) -> dict[str, Any]:
        spec = {
            **_given(self.spec),
            "options": self.spec.options.given(),
            "needs": [_given(need) for need in self.spec.needs],
        }
        if self.spec.script:
            spec["script"] = self.spec.script.to_json()
        if facts := spec.pop("experiment", None):
            spec["extra"] = facts.to_json()
        # These come first, so that a list of jobs can read them and leave the rest unparsed.
        labels = {LABELS: [self.tags, self.note]} if self.tags or self.note else {}
        return {
            **labels,
            "format": FORMAT,
            **_given(self._replace(tags=(), note=None) if labels else self),
            "spec": spec,
            "attempts": [_given(attempt) for attempt in self.attempts],
            "remote": self.remote and _given(self.remote),
            "progress": self.progress and _given(self.progress),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Record":
        if data["format"] > FORMAT:
            raise ValueError("it was written by a newer gpudeck")
        spec = _tuples(data["spec"])
        options = {k: v for k, v in _tuples(spec["options"]).items() if hasattr(JobOptions, k)}
        options["priority"] = stored_priority(options.get("priority", 0))
        if options.get("group") is not None:
            options["group"] = str(options["group"])
        spec["options"] = JobOptions(**options)
        spec["experiment"] = ExperimentFacts.from_json(spec.get("extra", {}))
        spec["script"] = spec.get("script") and BatchScript.from_json(spec["script"])
        spec["needs"] = tuple(from_fields(Dependency, _tuples(need)) for need in spec["needs"])
        tags, note = data.get(LABELS, ((), None))
        fields = {
            **data,
            "tags": tuple(tags),
            "note": note,
            "spec": from_fields(Spec, spec),
            "attempts": tuple(map(attempt_from_json, data["attempts"])),
            "remote": from_fields(ClusterSubmission, data.get("remote")),
            "progress": from_fields(Progress, data["progress"]),
            "loss": read_number(data.get("loss")),
        }
        record: Record = from_fields(cls, fields)
        return record


def stored_priority(value: Any) -> int:
    """Read a stored priority. One that is no whole number must not stop the queue, and is 0."""
    try:
        return value if type(value) is int else integer(value)
    except ValueError:
        return 0


def attempt_from_json(data: Mapping[str, Any]) -> AttemptRecord:
    attempt: AttemptRecord = from_fields(AttemptRecord, _tuples(data))
    return attempt


def _given(value: Any) -> dict[str, Any]:
    """Return a named tuple's fields that are not at their defaults."""
    defaults = value._field_defaults
    return {k: v for k, v in value._asdict().items() if k not in defaults or v != defaults[k]}


def _tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
