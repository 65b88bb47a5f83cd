"""Shows which line, and which number in it, gave a figure."""

from __future__ import annotations

import math

from gpudeck.engine.model.run import Origin, Progress
from gpudeck.engine.readers.log.counters import Counters
from gpudeck.engine.readers.log.facts import LogFacts
from gpudeck.engine.readers.log.slots import spans, value_of
from gpudeck.engine.readers.metrics.names import words
from gpudeck.engine.readers.metrics.source_metrics import Line
from gpudeck.engine.readers.text import printable

_WORDS_BEFORE, _WORDS_AFTER = 5, 2


def progress_origins(progress: Progress, counters: Counters, facts: LogFacts) -> dict[str, Origin]:
    """Return where the log gave the step, the epoch and their totals."""
    position = counters.leading()
    stated = {"TOTAL": "epochs" if position is counters.epochs else "steps"}
    origins = {}
    for name in ("step", "total", "epoch", "total_epochs"):
        figure, value = name.upper(), getattr(progress, name)
        if position is counters.epochs:
            figure = {"STEP": "EPOCH", "TOTAL": "TOTAL_EPOCHS"}.get(figure, figure)
        line = position.lines.get(figure) or counters.epochs.lines.get(figure)
        if line is None and name.startswith("total"):
            line = facts.totals.get(stated.get(figure, "epochs"), (0, None))[1]
        if value is not None and line is not None:
            origins[name] = origin_in(line, figure, value)
    return origins


def origin_in(line: Line, figure: str, value: float) -> Origin:
    """Return a figure's place in a line of the log, with the words around it."""
    lowered = line.text.lower()
    text = line.text if len(line.text) == len(lowered) else lowered
    found = spans(lowered)
    slot = line.slots.get(figure)
    if slot is None:
        slot = _slot_by_value(lowered, found, figure, value)
    if slot is None or slot >= len(found):
        return Origin("log", printable(text, 120), offset=line.offset)
    start, end = found[slot]
    # It is cut only between words, so that a secret is either left out or whole, and so masked.
    before, after = f"{text[:start]}>>".split(), f"<<{text[end:]}".split()
    excerpt = (
        f"{'... ' * (len(before) > _WORDS_BEFORE)}{' '.join(before[-_WORDS_BEFORE:])}"
        f"{text[start:end]}{' '.join(after[:_WORDS_AFTER])}{' ...' * (len(after) > _WORDS_AFTER)}"
    )
    return Origin("log", printable(excerpt, 200), slot + 1, offset=line.offset)


def _slot_by_value(
    lowered: str, found: list[tuple[int, int]], figure: str, value: float
) -> int | None:
    """Find a figure of a bar or a dict: the number with its value, after its name if several."""
    equal = []
    for slot, (start, end) in enumerate(found):
        try:
            number = value_of(lowered[start:end])
        except ValueError:  # a time
            continue
        if number == value or (math.isnan(number) and math.isnan(value)):
            before = lowered[found[slot - 1][1] if slot else 0 : start]
            is_total = figure.startswith("TOTAL") and before.endswith("/")
            is_step = figure == "STEP" and lowered.startswith("/", end)
            named = sum(word in before for word in words(figure))
            equal.append((is_total or is_step, named, -slot))
    return -max(equal)[2] if equal else None
