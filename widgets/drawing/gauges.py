"""Draws bars and small charts, whose parts differ in shape as well as colour."""

from __future__ import annotations

from collections.abc import Sequence

from gpudeck.widgets.drawing.text import Line

_LEVELS = " ▁▂▃▄▅▆▇█"


def progress_bar(fraction: float, width: int, ink: str) -> Line:
    filled = int(min(1.0, max(0.0, fraction)) * width)
    return [("━" * filled, ink), ("─" * (width - filled), "faint")]


def stacked_bar(parts: Sequence[tuple[float, str, str]], total: float, width: int) -> Line:
    """Draw parts of (amount, character, ink) out of a total. A part above zero always shows."""
    line: Line = []
    reached, drawn = 0.0, 0
    for place, (amount, character, ink) in enumerate(parts):
        if amount > 0 and total > 0:
            reached += amount
            to_come = sum(later > 0 for later, _, _ in parts[place + 1 :])
            end = min(max(drawn + 1, round(reached / total * width)), max(drawn, width - to_come))
            line.append((character * (end - drawn), ink))
            drawn = end
    return [*line, ("·" * (width - drawn), "faint")]


def column_chart(values: Sequence[float | None], top: float, height: int = 1) -> list[str]:
    """Draw a column for each value, as rows from the top down. Zero is a low mark, None a gap."""
    eighths = [
        0 if value is None else max(1, round(value / (top or 1) * height * 8)) for value in values
    ]
    return [
        "".join(_LEVELS[min(8, max(0, level - row * 8))] for level in eighths)
        for row in reversed(range(height))
    ]


def pressure_ink(fraction: float) -> str:
    """Return the ink for something that is this full."""
    return "error" if fraction >= 0.95 else "warning" if fraction >= 0.85 else "primary"
