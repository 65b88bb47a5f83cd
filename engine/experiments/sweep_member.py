"""Defines what pruning needs to know of each job in a sweep."""

from typing import NamedTuple


class SweepMember(NamedTuple):
    """Identifies one job of a sweep, and says how many histories it has and if they are final."""

    id: int
    attempts: int
    ended: bool
