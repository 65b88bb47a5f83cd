"""What makes a job part of a search."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

UNDRAWN = "waiting for the search to choose its values"  # the reason of a trial that could start
NOT_RUN = "not run, as"  # begins the reason of a trial that its search ended without

BLIND_TRIALS = 5  # with Optuna's own 10, a search of a few dozen trials took more steps

Value = Sequence[Any]  # a value's text in a command, and then what it means


class Trial(NamedTuple):
    """Marks one trial of a search, or a job that follows one.

    All trials are queued at once, with `${name}` where their values will go. Each carries the
    whole search, so the jobs are its only record.
    """

    search: str  # shared by the jobs whose results inform one another
    number: int  # from 1
    trials: int  # how many the search has
    space: Mapping[str, Mapping[str, Any]]  # the fields of each parameter's `Dimension`
    method: str = "tpe"
    seed: int = 0
    parallel: int | None = None
    select: str | None = None  # the metric, for a scoring job that has none of its own
    target: float | None = None  # a score that is good enough to end the search
    judge: str | None = None  # the sweep whose jobs report the scores, if the trials do not
    follower: bool = False  # it is not the trial itself, and takes that one's values
    values: Mapping[str, Value] | None = None  # None until they are drawn
    former: Mapping[str, Value] | None = None  # those of the unfinished run that it replaces

    @property
    def is_blind(self) -> bool:
        """Whether its values are drawn at random, as the first ones are, whatever is known."""
        return self.method == "random" or self.number <= BLIND_TRIALS

    @property
    def needs_scores(self) -> bool:
        """Whether it goes by a metric. A random search that names none only draws values."""
        return self.method != "random" or bool(self.select or self.judge) or self.target is not None
