"""Draws line plots in braille dots, which give each cell two columns and four rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from gpudeck.widgets.drawing.text import Line, Span, format_metric, merged, notice
from gpudeck.widgets.metrics.curves import Point

_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_MARKS_APART = 6  # cells


class Trace(NamedTuple):
    """Holds one line of a plot."""

    points: Sequence[Point]
    ink: str
    mark: str = ""  # set along the line, to tell it from others without colour


class Star(NamedTuple):
    """Marks the best step.

    Without a value it is a vertical rule, for a metric that is not drawn.
    """

    step: float
    value: float | None


class _Axis(NamedTuple):
    """Maps a range of values onto a row or column of dots."""

    low: float
    high: float
    dots: int

    def dot(self, value: float) -> int:
        """Return the dot for a value. Halving keeps the widest range of floats from overflowing."""
        span = self.high / 2 - self.low / 2
        return round(((value / 2 - self.low / 2) / span if span else 0.5) * (self.dots - 1))


def plot(
    traces: Sequence[Trace], stars: Sequence[Star], width: int, height: int, *, log: bool
) -> list[Line]:
    """Draw traces and stars on labelled axes. Later traces are drawn over earlier ones."""
    if log:
        traces = [
            trace._replace(points=[(x, math.log10(y)) for x, y in trace.points if y > 0])
            for trace in traces
        ]
        stars = [Star(x, math.log10(y) if y and y > 0 else None) for x, y in stars]
    points = [point for trace in traces for point in trace.points]
    rows = height - 1
    if not points or rows < 1:
        return notice(f"No {'positive' if log else 'finite'} values to plot.", width, height)
    steps, values = zip(*points, strict=True)
    up = _Axis(min(values), max(values), rows * 4)
    labels = _value_labels(up, rows, log)
    margin = max(map(len, labels))
    columns = max(1, width - margin - 1)
    across = _Axis(min(steps), max(steps), columns * 2)
    grid = _Grid(across, up)
    for trace in traces:
        grid.join(trace)
    for trace in traces:
        grid.mark(trace)
    for star in stars:
        grid.star(star)
    return [
        *(
            [(label.rjust(margin), "muted"), ("┤" if label else "│", "faint"), *grid.line(y)]
            for y, label in enumerate(labels)
        ),
        [(" " * (margin + 1) + _step_labels(across, columns), "muted")],
    ]


class _Grid:
    """Holds the cells of a plot while they are drawn."""

    def __init__(self, across: _Axis, up: _Axis) -> None:
        self._across, self._up = across, up
        self._dots: dict[tuple[int, int], int] = {}
        self._cells: list[list[Span]] = [
            [(" ", "")] * (across.dots // 2) for _ in range(up.dots // 4)
        ]

    def _place(self, point: Point) -> tuple[int, int]:
        return self._across.dot(point[0]), self._up.dots - 1 - self._up.dot(point[1])

    def join(self, trace: Trace) -> None:
        places = [place for place, _ in groupby(map(self._place, trace.points))]
        for (x0, y0), (x1, y1) in pairwise(places[:1] + places):
            length = max(abs(x1 - x0), abs(y1 - y0), 1)
            for step in range(1, length + 1):
                x = x0 + round((x1 - x0) * step / length)
                y = y0 + round((y1 - y0) * step / length)
                column, row = x // 2, y // 4
                # A faint trace is a backdrop, whose dots must not take on another's colour.
                covers = self._cells[row][column][1] == "faint" and trace.ink != "faint"
                kept = 0 if covers else self._dots.get((column, row), 0)
                dots = kept | _DOTS[x % 2][y % 4]
                self._dots[column, row] = dots
                self._cells[row][column] = (chr(0x2800 + dots), trace.ink)

    def mark(self, trace: Trace) -> None:
        apart = _MARKS_APART * (3 if len(trace.points) > self._across.dots / 8 else 1)
        marked = math.inf
        for x, y in map(self._place, reversed(trace.points) if trace.mark else ()):
            if marked - x // 2 >= apart:
                marked = x // 2
                self._cells[y // 4][x // 2] = (trace.mark, f"{trace.ink} bold")

    def star(self, star: Star) -> None:
        if not self._across.low <= star.step <= self._across.high:
            return
        column = self._across.dot(star.step) // 2
        if star.value is not None and self._up.low <= star.value <= self._up.high:
            self._cells[self._place((star.step, star.value))[1] // 4][column] = ("★", "warning")
            return
        for row in self._cells:
            if row[column][0] == " ":
                row[column] = ("┊", "warning")

    def line(self, y: int) -> Line:
        return merged(self._cells[y])


def _round_values(low: float, high: float, most: int, least_gap: float) -> list[float]:
    """Return the values in a range that are multiples of 1, 2 or 5 times a power of ten."""
    rough = max(least_gap, high / most - low / most)
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    counts = range(math.ceil(low / gap), math.floor(high / gap) + 1)
    return [count * gap for count in counts if low <= count * gap <= high]


def _value_labels(up: _Axis, rows: int, log: bool) -> list[str]:
    """Return each row's label, from the top down.

    The values are round if there are enough such, and have as few digits as tell them apart.
    """
    least_gap = 1 if log else max(abs(up.low) / 1e6, 1e-300)
    values = _round_values(up.low, up.high, max(2, (rows + 2) // 2), least_gap)
    if len(values) < 2:
        values = list({up.low, up.high} | ({up.low / 2 + up.high / 2} if rows > 6 else set()))
    for digits in range(3, 8):
        texts = [format_metric(10 ** min(value, 308) if log else value, digits) for value in values]
        if len(set(texts)) == len(texts):
            break
    labels = {(up.dots - 1 - up.dot(v)) // 4: text for v, text in zip(values, texts, strict=True)}
    return [labels.get(y, "") for y in range(rows)]


def _step_labels(across: _Axis, columns: int) -> str:
    """Return a line of round steps, each centred under its place."""
    steps = _round_values(across.low, across.high, max(2, columns // 8), 1) or [across.high]
    thousands = all(step % 1000 == 0 for step in steps)
    text = ""
    for step in steps:
        label = f"{step / 1000:.0f}k" if step and thousands else f"{step:.0f}"
        start = max(0, min(across.dot(step) // 2 - len(label) // 2, columns - len(label)))
        if start > len(text) or not text:
            text = text.ljust(start) + label
    return text
