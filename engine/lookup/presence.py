"""Remembers when the user was last at a console of this home, on any of its hosts."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from gpudeck.engine.context import DeckContext


def note_presence(context: DeckContext) -> float | None:
    """Note that the user is here, and return when they last were, or else last queued a job."""
    mark = Path(context.folder.home, ".seen")
    try:
        before: float | None = mark.stat().st_mtime
    except OSError:
        newest = "id = (SELECT max(id) FROM jobs)"
        rows = context.store.read(lambda store: store.select("submitted_at", newest))
        before = rows[0][0] if rows else None
    with suppress(OSError):  # there is no home until a job is queued
        if os.path.isdir(mark.parent):
            mark.touch(0o600)
    return before
