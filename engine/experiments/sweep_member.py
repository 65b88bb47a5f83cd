"""A point of a sweep, as pruning sees it."""

from typing import NamedTuple


class SweepMember(NamedTuple):
    id: int
    attempts: int
    ended: bool
