"""Looks up the values that a completer stands for."""

from __future__ import annotations

from collections.abc import Callable

from gpudeck.common.options import Completer
from gpudeck.engine.deck import Deck


def candidates(completer: Completer, typed: str, open_deck: Callable[[], Deck]) -> list[str]:
    """List the values to offer. The caller keeps those that begin with what was typed."""
    match completer:
        case "job":  # ids would crowd the names, so they wait for their first digit
            rows = open_deck().rows(recent=True)
            return [row.name for row in rows] + [row.ref for row in rows if typed]
        case "group":
            return [row.group for row in open_deck().rows(recent=True) if row.group]
        case "tag":
            return [tag for row in open_deck().rows(recent=True) for tag in row.tags]
        case "venv":
            return open_deck().venvs()
        case "target":
            return open_deck().targets()
        case str():  # with nothing offered, a shell completes file names itself
            return []
        case _:
            return list(completer)
