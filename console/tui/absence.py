"""Notices that the user is back after a while, and whether jobs ended meanwhile."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gpudeck.console.tui.background import ActionQueue
from gpudeck.engine.model.state import ENDED

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

AWAY = 15 * 60.0
_LONGEST = 7 * 86400.0
_BETWEEN_NOTES = 60.0


class Absence:
    """Notes the user's keys now and then. `left_at` is the start of their last absence."""

    def __init__(self, deck: Deck, actions: ActionQueue) -> None:
        self.left_at: float | None = None
        self._deck, self._actions = deck, actions
        self._noted = 0.0

    def user_is_here(self, welcome: Callable[[Mapping[str, int]], object]) -> None:
        """Call `welcome` with the counts of any jobs that ended while they were away."""
        if (now := time.time()) - self._noted >= _BETWEEN_NOTES:
            self._noted = now
            self._actions.run(self._ended, lambda ended: ended and welcome(ended), lambda _: None)

    def _ended(self) -> Mapping[str, int]:
        before, now = self._deck.note_presence(), time.time()
        if before is None or now - before < AWAY:
            return {}
        self.left_at = max(before, now - _LONGEST)
        rows = self._deck.rows(state=ENDED, other_hosts=True, since=now - self.left_at)
        return Counter(row.state for row in rows)
