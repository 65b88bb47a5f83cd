"""Spares the reader of a long log the frames that the next ones make stale.

Most of a long log is a few shapes of line, over and over. While their step keeps rising, only the
newest of each can matter to the run's state. Every frame is still looked at, for its shape and for
its step, and where a history is kept, `replay.py` gives it the rows of the others.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from gpudeck.engine.readers.log.frames import Frame
from gpudeck.engine.readers.log.replay import Model, Replay, Role, Routine

# Digits, signs, padding, and the bytes of the blocks that bars are drawn with.
_VARYING = b"0123456789 #+-" + "█▏▎▍▌▋▊▉━╸─".encode()
_DIGITS = re.compile(rb"\d+")
_TQDM_COUNT = re.compile(rb"[^|]*\|[^|]*\| *(\d{1,18})/")
_HELD_OUT = re.compile(rb"(?:val|test|dev)[\w/]*[=:] ?[^,\] ]+")
_MOST_SHAPES = 2000
_LONGEST_SHAPE = 4000
_NEWEST = 8  # frames that are read together, as a bar's redraws belong with the lines between them


class _Shape(NamedTuple):
    counter: re.Pattern[bytes] | None
    bar: bool
    least_rise: int
    constants: list[bytes]  # an evaluation's results, which a bar goes on showing
    model: Model


class Repeats:
    """Filters frames. After each one that it yields, `learn` is told what that frame was."""

    def __init__(self, replay: Replay | None = None) -> None:
        self.is_stale = False  # the frame in hand was passed over, and is read only for its state
        self._replay = replay
        self._shapes: dict[bytes, _Shape] = {}
        self._counts = [0, 0]  # of the lines, and of the bars
        self._calm = False

    def forget(self) -> None:
        """Note that lines may mean something else from now on."""
        self._shapes.clear()

    def learn(self, frame: Frame, routine: Routine | None, *, calm: bool) -> None:
        """Note what a frame was. Unless `calm`, the next one is read whatever its shape."""
        self._calm = calm
        if self._replay:
            self._replay.was_read(routine)
        key = frame.data.translate(None, _VARYING)
        known = self._shapes.get(key)
        if routine is None or len(key) > _LONGEST_SHAPE:
            self._shapes.pop(key, None)
            return
        counter, bar = None, routine.role in (Role.BAR, Role.OTHER_BAR)
        if routine.step is not None:
            self._counts[bar] = routine.step
            counter = (known and known.counter) or _finder(frame.data, routine.step)
            if counter is None:
                return
        if len(self._shapes) >= _MOST_SHAPES:
            self.forget()
        constants = _HELD_OUT.findall(frame.data) if bar else []
        model = Model(frame.data, routine)
        self._shapes[key] = _Shape(counter, bar, routine.least_rise, constants, model)

    def filter(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield the frames that need reading, in order."""
        shapes, counts, replay = self._shapes, self._counts, self._replay
        last_of_shape: dict[bytes, Frame] = {}
        newest: deque[Frame] = deque(maxlen=_NEWEST)
        for frame in frames:
            data = frame[0]
            key = data.translate(None, _VARYING)
            if self._calm and (shape := shapes.get(key)):
                counter, bar, least_rise, constants, model = shape
                count = 0
                if counter is None:
                    stale = True
                elif match := counter.match(data):
                    count = int(match[1])
                    stale = count >= counts[bar] + least_rise
                    if constants:
                        stale = stale and all(map(data.__contains__, constants))
                    counts[bar] = count
                else:
                    stale = False
                if stale and (replay is None or replay.take(model, data, count)):
                    last_of_shape[key] = frame
                    newest.append(frame)
                    continue
            if newest:
                yield from self._emptied(last_of_shape, newest)
            yield frame
        yield from self._emptied(last_of_shape, newest)

    def _emptied(self, last_of_shape: dict[bytes, Frame], newest: deque[Frame]) -> Iterator[Frame]:
        self.is_stale = True
        yield from sorted({*last_of_shape.values(), *newest}, key=lambda frame: frame.offset)
        self.is_stale = False
        last_of_shape.clear()
        newest.clear()


def _finder(data: bytes, count: int) -> re.Pattern[bytes] | None:
    """Return a pattern that finds a frame's count, if only one of its numbers can be that."""
    if (match := _TQDM_COUNT.match(data)) and int(match[1]) == count:
        return _TQDM_COUNT
    wanted = str(count).encode()
    places = [n for n, run in enumerate(_DIGITS.findall(data)) if run.lstrip(b"0") == wanted]
    return _after_numbers(places[0]) if len(places) == 1 else None


@lru_cache(maxsize=64)
def _after_numbers(count: int) -> re.Pattern[bytes]:
    return re.compile(rb"\D*" + rb"\d+(?!\d)\D+" * count + rb"(\d{1,18})")
