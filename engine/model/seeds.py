"""Tells which runs repeat one setting with other seeds, and how such settings are ranked."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def setting_of(params: Mapping[str, Any], over: str | None) -> str:
    """Return a text that is the same for runs that differ in the parameter `over` alone."""
    return repr(sorted((name, repr(value)) for name, value in params.items() if name != over))


def seed_parameter(wanted: str, names: Iterable[str]) -> str | None:
    """Return the parameter that a user means: `data-seed` finds `data_seed`."""
    known = set(names)
    return next((name for name in (wanted, wanted.replace("-", "_")) if name in known), None)


def best_setting(costs: Mapping[str, Sequence[float]]) -> str:
    """Return the setting with the lowest mean. One seed may be luck, so it beats no mean."""
    return min(costs, key=lambda each: (len(costs[each]) < 2, sum(costs[each]) / len(costs[each])))
