"""Joins a name that ends one line to the value that stands alone on the next."""

from __future__ import annotations

import re

from gpudeck.engine.readers.log.labels import counted_by
from gpudeck.engine.readers.log.slots import FLOAT
from gpudeck.engine.readers.metrics.names import is_score
from gpudeck.engine.readers.metrics.source_metrics import Line
from gpudeck.engine.readers.text import holds_any

_LONGEST = 120
_CUES = ("loss", "acc", "epoch", "step", "iter", "episode", "reward", "score", "ppl", "perplexity")
_ONLY_A_NAME = re.compile(r"\s{0,20}(?:[a-z_]{1,30} ){0,2}[a-z_]{1,30}")
_VALUE = re.compile(rf"\s*(?:\[?{FLOAT}\]? ?%?|(?:tf\.)?tensor\(\[?{FLOAT}\]?(?:,[^\n]*)?\))")


class Wrapped:
    """Holds a name until its value has come, and both until the next line shows no more values.

    Of several values under one name, none is known to be the latest, so none is read.
    """

    def __init__(self) -> None:
        self.waiting = False  # the last line was a name, or its value
        self._name = ""
        self._counts = False  # the name is a counter's
        self._joined: Line | None = None

    def keep(self, line: Line, lowered: str) -> bool:
        """Take the line after one that left it `waiting`, and return True if it is a value."""
        if not (lowered.strip().isdigit() if self._counts else _VALUE.fullmatch(lowered)):
            return False
        joined = Line(f"{self._name}: {line.text.strip()}", line.offset)
        self._joined, self._name = joined if self._name else None, ""
        self.waiting = self._joined is not None
        return True

    def release(self) -> Line | None:
        """Return the name and its value as one line, if both have come, and forget them."""
        joined, self._joined, self._name, self.waiting = self._joined, None, "", False
        return joined

    def see(self, line: Line, lowered: str) -> None:
        """Take any other line, and note whether it ends in the name of a score or a counter."""
        if not (lowered.endswith((":", "=")) or _ONLY_A_NAME.fullmatch(lowered)):
            return
        word = lowered.rstrip(" :=").rpartition(" ")[2]
        if len(lowered) > _LONGEST or not word.isidentifier() or not holds_any(word, _CUES):
            return
        self._counts = bool(counted_by([word]))
        if self._counts or is_score(word):
            self._name, self.waiting = line.text.rstrip(" :="), True
