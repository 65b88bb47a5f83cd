"""Remembers the queue's columns, order and layout from one console to the next.

They are kept in a file of their own in gpudeck's home. Whatever in it cannot be understood is
passed over.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text, write_atomic
from gpudeck.engine.model.figures import Figure
from gpudeck.widgets.queue.arrangement import ORDERS, STANDARD_COLUMNS

_SWITCHES = ("reverse", "grouped", "large")
REMEMBERED = ("columns", "hidden", "order", *_SWITCHES)  # fields of the queue's `View`
_LARGEST = 1 << 16


def recall(home: str) -> dict[str, Any]:
    """Return the fields of the view that an earlier console has changed."""
    stored = _stored(home)
    fields = {name: stored[name] for name in _SWITCHES if isinstance(stored.get(name), bool)}
    fields["columns"] = tuple(filter(None, map(Figure.from_key, _words(stored.get("columns")))))
    fields["hidden"] = frozenset(_words(stored.get("hidden"))) & frozenset(STANDARD_COLUMNS)
    if isinstance(order := stored.get("order"), str):
        fields["order"] = order if order in ORDERS else Figure.from_key(order) or "state"
    return fields


def remember(home: str, changes: Mapping[str, Any]) -> None:
    """Store these fields, and leave the others as any other console has set them."""
    os.makedirs(home, 0o700, exist_ok=True)
    stored = {**_stored(home), **{name: _to_json(value) for name, value in changes.items()}}
    write_atomic(_path(home), json.dumps(stored, indent=1), mode=0o600)


def _path(home: str) -> str:
    return os.path.join(home, ".console.json")


def _stored(home: str) -> dict[str, Any]:
    try:
        stored = json.loads(read_text(_path(home), limit=_LARGEST))
    except (UserError, ValueError, RecursionError):
        return {}
    return stored if isinstance(stored, dict) else {}


def _words(value: object) -> list[str]:
    items = value if isinstance(value, list) else []
    return list(dict.fromkeys(item for item in items if isinstance(item, str)))


def _to_json(value: object) -> object:
    if isinstance(value, Figure):
        return value.key
    if isinstance(value, frozenset):
        return sorted(value)
    return [_to_json(item) for item in value] if isinstance(value, tuple) else value
