"""Keeps the history of frames that are passed over, by copying how an earlier one was read.

Once a frame has been read in full, its metrics are looked for among its numbers. The next frames
of its shape then need only be cut into numbers. Wherever that is in doubt, they are read in full.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from gpudeck.engine.readers.log.counters import Counters
from gpudeck.engine.readers.log.placement import Placement
from gpudeck.engine.readers.metrics.names import words

_ONLY_NUMBERS = bytes(byte if byte in b"0123456789.+-e" else ord(" ") for byte in range(256))
_TOKEN = re.compile(rb"[\d.+\-e]+")
_LAST_WORD = re.compile(rb"([a-z0-9]+)[^a-z0-9]*$")
# These give no metric, but the same place in a frame of the same shape may: `0,000`, `: -`, `0/0`.
_UNREADABLE = re.compile(rb"(?<![\d.,])(?<!\d:)(?:0\d*|\d{4,}),\d|[:=] *-+(?![\d.])|/ ?0(?![\d.])")
_OUT_OF = re.compile(rb"\W{0,3}(?:/|of\b|out of)")


class Role(Enum):
    """What a frame is to the history."""

    NOISE = 0
    LINE = 1  # it has a step of its own
    BAR = 2  # the training's
    OTHER_BAR = 3
    THROUGH_A_BAR = 4  # its step is that of the redraw that follows


_NOISE, _LINE, _BAR, _OTHER_BAR, _THROUGH_A_BAR = Role  # quicker to look up


class Routine(NamedTuple):
    """Says of a frame that the next ones of its shape mean the same, while their step goes up."""

    role: Role = Role.NOISE
    step: int | None = None
    least_rise: int = 0
    metrics: Mapping[str, float] = {}
    fixed: tuple[float | None, ...] = ()  # its total and its epoch, on which its place depends


class _Places(NamedTuple):
    """Says which of a frame's numbers are its metrics, and which must stay as they are."""

    numbers: int
    metrics: list[tuple[str, int]]
    fixed: list[tuple[int, bytes]]


class Model:
    """A frame that was read in full."""

    def __init__(self, data: bytes, routine: Routine) -> None:
        self.role, self._data, self._routine = routine.role, data, routine

    @cached_property
    def places(self) -> _Places | None:
        """Where its figures stand, unless some metric is not simply the number after its name."""
        data, tokens = self._data, list(_TOKEN.finditer(self._data))
        places: dict[str, int] = {}
        values = self._routine.metrics
        for name, value in values.items():
            found = [n for n, token in enumerate(tokens) if _gives(data, token, name, value)]
            twins = [n for n in values if values[n] == value and words(n)[-1:] == words(name)[-1:]]
            if len(found) != len(twins):
                return None
            places[name] = found[twins.index(name)]
        counts = {b"%d" % count for count in self._routine.fixed if count is not None}
        digits = ((token[0].strip(b"e+-.").lstrip(b"0") or b"0", token[0]) for token in tokens)
        fixed = [(n, text) for n, (count, text) in enumerate(digits) if count in counts]
        for odd in _UNREADABLE.finditer(data):
            touched = (t.start() < odd.end() and odd.start() < t.end() for t in tokens)
            fixed += [(n, tokens[n][0]) for n, is_part in enumerate(touched) if is_part]
        return _Places(len(tokens), list(places.items()), fixed)


class Replay:
    """Gives the rows of a run of passed-over frames to the history, and changes nothing else."""

    def __init__(self, placement: Placement, counters: Counters) -> None:
        self._placement, self._counters = placement, counters
        # The last count of the lines and of the bar, and what makes it a step of the whole run.
        self._line = self._bar = math.inf
        self._line_base = self._bar_base = 0
        self._erased = False
        self._waiting: dict[str, float] | None = None

    def was_read(self, routine: Routine | None) -> None:
        """Start again from a frame that was read in full."""
        self._erased, self._waiting = False, None
        if routine is None:  # it may have been a heading, which moves the steps that follow
            self._line = self._bar = math.inf
        elif routine.role is _LINE:
            self._line = count = routine.step or 0
            self._line_base = (self._counters.lines.overall or 0) - count
        elif routine.role is _BAR:
            self._bar = count = routine.step or 0
            self._bar_base = (self._counters.bars.position.overall or 0) - count

    def take(self, model: Model, data: bytes, count: int) -> bool:
        """Record a frame like the model, or return False if it must be read in full."""
        role = model.role
        if role is _NOISE:
            self._erased = data.isspace()
            return True
        if role is _BAR:
            if count < self._bar or (metrics := _metrics(model, data)) is None:
                return False
            if not self._placement.copy_bar(count, self._bar_base, self._waiting, metrics):
                return False
            self._bar, self._erased, self._waiting = count, False, None
            return True
        if self._waiting is not None:
            return False
        if role is _LINE:
            if count <= self._line or (metrics := _metrics(model, data)) is None:
                return False
            self._line, self._erased = count, False
            return self._placement.copy_line(count + self._line_base, metrics)
        if role is _THROUGH_A_BAR:
            self._waiting = _metrics(model, data) if self._erased else None
            return self._waiting is not None
        self._erased = False
        return _metrics(model, data) is not None


def _metrics(model: Model, data: bytes) -> dict[str, float] | None:
    if (places := model.places) is None:
        return None
    numbers = data.translate(_ONLY_NUMBERS).split()
    if len(numbers) != places.numbers:
        return None
    for place, text in places.fixed:
        if numbers[place] != text:
            return None
    metrics = {}
    try:
        for name, place in places.metrics:
            metrics[name] = float(numbers[place])
    except ValueError:
        return None
    return metrics if math.isfinite(sum(metrics.values())) else None


def _gives(data: bytes, token: re.Match[bytes], name: str, value: float) -> bool:
    """Return whether a number has a metric's value, follows its name, and is no part of a ratio."""
    try:
        if float(token[0]) != value or _OUT_OF.match(data, token.end()):
            return False
    except ValueError:
        return False
    word = _LAST_WORD.search(data[max(0, token.start() - 40) : token.start()].lower())
    return word is not None and words(word[1].decode())[-1:] == words(name)[-1:]
