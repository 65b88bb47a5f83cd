"""Describes a run to the pruning of its sweep."""

from typing import NamedTuple

from gpudeck.engine.model.state import State


class SweepMember(NamedTuple):
    """Holds one run of a pruned sweep, as far as its record tells."""

    id: int
    attempts: int
    state: State
    setting: str  # the same for runs that differ in their seeds alone
    batch: float  # in proportion to the examples in a step
