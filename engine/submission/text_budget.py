"""Counts the text of a submission's jobs as they are made, so that too much is refused early."""

from __future__ import annotations

import json

from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size
from gpudeck.engine.model.draft import Draft

MOST_TEXT = 64 << 20


class TextBudget:
    """Refuses a submission once what was added comes to too many bytes."""

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MOST_TEXT:
            raise UserError(
                f"With this, the jobs come to over {format_size(MOST_TEXT)} of text. "
                "Submit fewer at a time.",
                key="sweep",
            )


def stored_size(draft: Draft) -> int:
    """Return a job's size as JSON. A backend's options count twice, as they are parameters too."""
    parts = draft.command, draft.options, draft.backend, draft.backend, draft.params
    return len(json.dumps([*parts, draft.experiment.to_json()], default=str))
