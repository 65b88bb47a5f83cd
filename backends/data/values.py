"""Reads a row's single values as text, as JSON or as true and false. Each raises ValueError."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any

MAX_DEPTH = 64
_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class TypedNumber(float):
    """A number of a JSON file that remembers how it was written, such as 1.10."""

    typed: str

    def __new__(cls, typed: str) -> TypedNumber:
        number = super().__new__(cls, typed)
        number.typed = str(typed)
        return number


def is_empty(value: Any) -> bool:
    """Say whether a value is absent or blank. NaN is, since pandas writes it for an empty cell."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or value in ([], {}) or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, what: str) -> str:
    """Return a value as the text that the file shows."""
    if isinstance(value, str):
        if not value.isascii() and (half := re.search("[\ud800-\udfff]", value)):
            raise ValueError(f"{half.group()!a} is half of a character, as of a cut emoji")
        return value
    if is_empty(value):
        return ""
    if isinstance(value, list | dict | bytes):
        raise ValueError(f"the {what} must be text, not a {type(value).__name__}")
    if isinstance(value, bool):
        return json.dumps(value)
    return value.typed if isinstance(value, TypedNumber) else str(value)


def as_truth(value: Any, what: str) -> bool:
    """Return true or false, which may also be written as 1 or 0."""
    if (truth := _TRUTHS.get(str(value).strip().lower())) is None:
        raise ValueError(f"{what} must be true or false, or 1 or 0, not {str(value)[:40]!r}")
    return truth


def as_number(value: Any, what: str) -> float:
    """Return a finite number, which may also be written as text."""
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"the {what} must be a number, not {str(value)[:40]!r}")


def from_json(value: Any) -> Any:
    """Return the list or object that a text holds, as in a CSV cell, or else the value itself."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def require_shallow(value: Any, what: str) -> None:
    """Raise if a value is nested too deeply to be rendered."""
    values = [value]
    for _ in range(MAX_DEPTH):
        nested = [each for each in values if isinstance(each, list | dict)]
        values = [item for v in nested for item in (v.values() if isinstance(v, dict) else v)]
        if not values:
            return
    raise ValueError(f"{what} is nested more than {MAX_DEPTH} deep")


def strings_in(value: Any) -> Iterator[str]:
    """Yield every text in a value, at any depth."""
    waiting = [value]
    while waiting:
        if isinstance(each := waiting.pop(), str):
            yield each
        elif isinstance(each, list | dict):
            waiting += reversed(each.values() if isinstance(each, dict) else each)
