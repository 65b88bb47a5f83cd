"""Lets any job name the best checkpoint of a job of the deck, as `${12.best}`."""

from __future__ import annotations

import re

from gpudeck.engine.model.draft import Draft

_BY_ID = re.compile(r"\$\{(\d+)\.best\}")


def text_of(draft: Draft) -> str:
    """Return all of a draft that is filled in when its job starts."""
    return repr((draft.command, draft.backend, draft.options.get("env")))


def new_references(draft: Draft) -> dict[str, str]:
    """Map each `${ID.best}` that the draft does not wait for yet to its id."""
    known = {need.placeholder for need in draft.needs}
    return {m[0]: m[1] for m in _BY_ID.finditer(text_of(draft)) if m[0] not in known}
