"""Reads jobs' metrics for the plots. It may block, and so runs on a feed's thread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpudeck.widgets.metrics.curves import Curve, Run, curves_of

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck


class CurveReader:
    """Reads jobs' curves, and rebuilds one only when its history has changed."""

    def __init__(self, deck: Deck) -> None:
        self._deck = deck
        self._curves: dict[str, tuple[str, dict[str, Curve]]] = {}

    def read(self, refs: Sequence[str]) -> list[Run]:
        known, self._curves = self._curves, {}
        for ref in refs:
            history = self._deck.metrics(ref)
            version = f"{len(history)} {history[-1:]}"
            unchanged = ref in known and known[ref][0] == version
            self._curves[ref] = known[ref] if unchanged else (version, curves_of(history))
        return [Run(self._deck.job(ref), self._curves[ref][1]) for ref in refs]
