"""What an experiment file keeps with each of its jobs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpudeck.engine.model.trial import Trial


class SwiftTask(NamedTuple):
    """What an ms-swift job needs to know beyond its command, to write its result record."""

    about: dict[str, Any]  # the record's fields that come from the experiment file
    own: str  # the path of the record in its output
    saved: str | None  # the path of its record under --save-dir


class ExperimentFacts(NamedTuple):
    """The facts by which a later `submit`, or the daemon, judges a job. Other jobs have none."""

    fingerprint: str | None = None  # a digest of all that decides its result
    placement: str | None = None  # a digest of where, when and on what it runs
    prune: Mapping[str, Any] | None = None  # the options of its sweep's `PruneRule`
    pool: str | None = None  # shared by the runs that pruning compares with one another
    swift: SwiftTask | None = None
    file: str | None = None  # the real path of the file that has its sweep
    follows_sweep: bool | None = None  # so its code is frozen with that of the sweep
    afresh: int | None = None  # the job whose outdated result it replaces, and must not resume
    trial: Trial | None = None
    wandb: Mapping[str, Sequence[str]] | None = None  # each parameter's keys in `wandb.config`

    def to_json(self) -> dict[str, Any]:
        fields = {**self._asdict(), "trial": self.trial and self.trial._asdict()}
        return {key: value for key, value in fields.items() if value is not None}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "ExperimentFacts":
        facts = cls(*map(data.get, cls._fields))
        if trial := data.get("trial"):
            facts = facts._replace(
                trial=Trial(**{k: trial[k] for k in Trial._fields if k in trial})
            )
        return facts._replace(swift=SwiftTask(*facts.swift)) if facts.swift else facts
