"""Finds the parameters that only repeat others, and so are worth no column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gpudeck.engine.model.report import Row
from gpudeck.engine.model.seed_report import SeedRow

_NESTED = (dict, list, tuple)
_Place = tuple[Any, ...]  # a parameter's name, and the keys and indices that lead into its value


def repeated_params(
    rows: Sequence[Row | SeedRow], names: Iterable[str], *, keep_shortest: bool = False
) -> set[str]:
    """Find the parameters that repeat another, as a sweep's `lr` does `learning_rate`.

    A list or a mapping also does if all that varies in it repeats plain ones, as a merge's `models`
    does the weights that are searched.
    """
    wholes, parts = _Echoes(), _Echoes()
    shapes: dict[str, list[_Place] | None] = {}  # None unless it has always been nested alike
    for row in rows:
        for name, own in row.params.items():
            if own is not None:
                wholes.add((name,), own, row.params)
            if isinstance(own, _NESTED):
                plain = {n: v for n, v in row.params.items() if not isinstance(v, _NESTED)}
                leaves = dict(_leaves((name,), own))
                if shapes.setdefault(name, list(leaves)) != list(leaves):
                    shapes[name] = None
                for place, leaf in leaves.items():
                    parts.add(place, leaf, plain)
            elif own is not None:
                shapes[name] = None
    unexplained = {place[0] for place in parts.varying if not parts.same[place]}
    repeats = {place[0] for place in parts.varying if shapes[place[0]]} - unexplained
    for name in sorted(names, key=len, reverse=keep_shortest):
        if (name,) in wholes.varying and not repeats.issuperset(wholes.same[name,]):
            repeats.add(name)
    return repeats


class _Echoes:
    """Notes which places vary, and which other parameters have always had a place's value."""

    def __init__(self) -> None:
        self.varying: set[_Place] = set()
        self.same: dict[_Place, list[str]] = {}
        self._first: dict[_Place, str] = {}

    def add(self, place: _Place, own: object, params: Mapping[str, Any]) -> None:
        if place not in self.varying and self._first.setdefault(place, repr(own)) != repr(own):
            self.varying.add(place)
        others = self.same.get(place, params)
        self.same[place] = [n for n in others if n != place[0] and params.get(n) == own]


def _leaves(place: _Place, value: object) -> Iterator[tuple[_Place, object]]:
    if not (value and isinstance(value, _NESTED)):
        yield place, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves((*place, key), item)
