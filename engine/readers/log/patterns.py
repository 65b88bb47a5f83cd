"""Applies the user's patterns: regular expressions whose named groups are steps and metrics."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpudeck.engine.readers.metrics.records import Reading, as_count, numbers_in

_EXAMPLE = r"round (?P<step>\d+)/(?P<total>\d+) score (?P<score>\S+)"


def check_pattern(text: str) -> str:
    """Return the pattern if it can be used. Otherwise raise a ValueError that says why not."""
    if not isinstance(text, str):
        raise ValueError(f"a pattern is text, such as '{_EXAMPLE}'")
    try:
        groups = re.compile(text).groupindex
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"'{text}' is not a regular expression: {error}") from None
    if not groups:
        raise ValueError(f"'{text}' has no named group; write it like '{_EXAMPLE}'")
    return text


def read_patterns(patterns: Sequence[re.Pattern[str]], text: str) -> Reading | None:
    """Return what all the patterns that match a line find in it."""
    found: dict[str, str] = {}
    for pattern in patterns:
        if match := pattern.search(text):
            found.update((name, value) for name, value in match.groupdict().items() if value)
    if not found:
        return None
    step, total, epoch, total_epochs = (
        as_count(found.pop(name, "").replace(",", ""))
        for name in ("step", "total", "epoch", "total_epochs")
    )
    return Reading(numbers_in(found), step, total or None, epoch, total_epochs)
