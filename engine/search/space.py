"""Describes the values that one parameter of a search may take."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from gpudeck.common.words import as_word
from gpudeck.engine.model.trial import Value

_TAIL = 1e-4  # of a distribution with no ends, this share on each side is never drawn
_BETA_SAMPLES = 4096


class Dimension(NamedTuple):
    """Maps between a parameter's values and the positions that a sampler chooses among.

    A position is an index for plain choices, the number itself for a range, and a share of the
    distribution for everything else.
    """

    choices: Sequence[Value] = ()
    weights: Sequence[float] = ()  # of the choices
    low: float = 0
    high: float = 1
    log: bool = False
    whole: bool = False  # the range holds only whole numbers
    step: float | None = None  # the range holds only `low` and what lies whole steps above it
    multiple: float | None = None  # what is drawn is rounded to a multiple of this
    normal: Sequence[float] = ()  # the mean and the deviation
    beta: Sequence[float] = ()

    def to_json(self) -> dict[str, Any]:
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}

    @property
    def is_range(self) -> bool:
        return not (self.choices or self.normal or self.beta)

    @property
    def size(self) -> float:
        """How many values it has, which may be infinite."""
        if self.choices:
            return sum(map(bool, self.weights)) or len(self.choices)
        if not self.is_range:
            return math.inf
        if self.multiple:
            return round(self.high / self.multiple) - round(self.low / self.multiple) + 1
        step = self.step or self.whole
        return math.floor((self.high - self.low) / step + 1e-9) + 1 if step else math.inf

    def value_at(self, position: float) -> Value:
        if self.weights:
            ends = list(accumulate(self.weights))
            return self.choices[bisect_left(ends, min(max(position, _TAIL), 1) * ends[-1])]
        if self.choices:
            return self.choices[int(position)]
        if self.normal:
            from statistics import NormalDist

            position = NormalDist(*self.normal).inv_cdf(min(max(position, _TAIL), 1 - _TAIL))
            position = math.exp(position) if self.log else position
        elif self.beta:
            position = _beta_quantiles(*self.beta)[round(position * (_BETA_SAMPLES - 1))]
        number = self._tidy(position)
        return as_word(number), number

    def position_of(self, value: Value) -> float | None:
        """Return where a value lies, or None if the parameter cannot take it."""
        word, number = value
        if self.choices:
            index = next((i for i, each in enumerate(self.choices) if each[0] == word), None)
            if index is None or not self.weights:
                return index
            return (sum(self.weights[:index]) + self.weights[index] / 2) / sum(self.weights)
        if type(number) not in (int, float):
            return None
        if self.normal:
            from statistics import NormalDist

            scaled = (math.log(number) if number > 0 else -math.inf) if self.log else number
            return NormalDist(*self.normal).cdf(scaled)
        if self.beta:
            table = _beta_quantiles(*self.beta)
            above = min(max(bisect_left(table, number), 1), len(table) - 1)
            nearest: int = above - (number - table[above - 1] < table[above] - number)
            return nearest / (len(table) - 1)
        margin = (self.multiple or 0) / 2
        if not self.low - margin <= number <= self.high + margin:
            return None
        if step := self.step or self.whole:
            steps = min(round((number - self.low) / step), self.size - 1)
            position: float = self.low + steps * step
            return position
        return float(min(max(number, self.low), self.high))

    def examples(self) -> Sequence[Value]:
        """List values that stand for all in a check: each choice, or two near the ends."""
        if self.choices:
            return self.choices
        if not self.is_range:
            return [self.value_at(0.25), self.value_at(0.75)]
        if step := self.step or self.whole:
            return [self.value_at(self.low + (self.size - 1) * step), self.value_at(self.low)]
        margin = (self.high - self.low) / 100
        return [self.value_at(self.high - margin), self.value_at(self.low + margin)]

    def _tidy(self, number: float) -> float:
        """Round to four digits, or to more in a narrow range, so that commands stay readable."""
        if self.multiple:
            number = round(number / self.multiple) * self.multiple
        if self.whole or isinstance(self.multiple, int):
            return round(number)
        if self.step or self.multiple:
            return float(f"{number:.12g}")
        width = self.high - self.low if self.is_range else math.inf
        width = self.normal[1] if self.normal and not self.log else width
        digits = 4 + max(0, math.ceil(math.log10(max(abs(number) / width, 1))))
        number = float(f"{number:.{digits}g}")
        return float(min(max(number, self.low), self.high)) if self.is_range else number


def dimensions(space: Mapping[str, Mapping[str, Any]]) -> dict[str, Dimension]:
    """Return the dimensions of a space as a trial stores it."""
    return {name: Dimension(**fields) for name, fields in space.items()}


@cache
def _beta_quantiles(a: float, b: float) -> list[float]:
    """Tabulate the distribution from a fixed sample, as the standard library cannot invert it."""
    from random import Random

    source = Random(0)
    return sorted(source.betavariate(a, b) for _ in range(_BETA_SAMPLES))
