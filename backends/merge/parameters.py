"""A parameter's value for one tensor: a number, a gradient over the layers, or one by filter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from gpudeck.common.options import flag, number, text

# From a tensor's name and its depth in its slice, 0 to 1. None passes to the next scope.
Setting = Callable[[str, float], float | None]
Scope = Mapping[str, Setting]


@dataclass(frozen=True)
class _Rules:
    """A `Setting` that takes the gradient of the first filter found in a tensor's name."""

    rules: list[tuple[str, list[float]]]  # a part of a name, and its gradient

    def __call__(self, name: str, depth: float) -> float | None:
        return next((_at(points, depth) for part, points in self.rules if part in name), None)


def parse_setting(value: object) -> Setting:
    """Parse a number, a gradient or a list of filters. Raise ValueError with the reason."""
    rules = value if isinstance(value, list) else [value]
    if not any(isinstance(rule, Mapping) for rule in rules):
        rules = [{"value": value}]
    return _Rules([_parse_rule(rule) for rule in rules])


def look_up(key: str, scopes: list[Scope], name: str, depth: float) -> float | None:
    """Return the value from the first scope that has one for this tensor."""
    values = (scope[key](name, depth) for scope in scopes if key in scope)
    return next((value for value in values if value is not None), None)


def filters_in(scope: Scope) -> set[str]:
    """Return the filters that a scope's settings use."""
    written = (setting for setting in scope.values() if isinstance(setting, _Rules))
    return {part for setting in written for part, _ in setting.rules}


def _parse_rule(rule: object) -> tuple[str, list[float]]:
    if not isinstance(rule, Mapping) or "value" not in rule or set(rule) - {"filter", "value"}:
        raise ValueError("each entry of a list of filters takes a 'value' and may have a 'filter'")
    part = "" if rule.get("filter") in (None, "*") else text(rule["filter"])
    points = rule["value"] if isinstance(rule["value"], list) else [rule["value"]]
    if not points:
        raise ValueError("a gradient needs at least one number")
    return part, [_scalar(point) for point in points]


def _scalar(value: object) -> float:
    with suppress(ValueError):
        return float(flag(value))
    return number(value)


def _at(points: list[float], depth: float) -> float:
    index, share = divmod(depth * (len(points) - 1), 1)
    low = points[int(index)]
    return (1 - share) * low + share * points[int(index) + 1] if share else low
