"""A point of a sweep, as pruning sees it."""

from typing import NamedTuple


class Member(NamedTuple):
    id: int
    attempts: int
    ended: bool
