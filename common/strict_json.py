"""JSON that any parser reads: a non-finite number becomes a string."""

import json
import math
from typing import Any

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def dumps(value: object, *, indent: int | None = None) -> str:
    """Return the value as JSON, with NaN and the infinities as strings."""
    try:
        return json.dumps(value, indent=indent, allow_nan=False, default=str)
    except ValueError:
        return json.dumps(_spelled_out(value), indent=indent, allow_nan=False, default=str)


def read_number(value: object) -> float | None:
    """Return the number that `dumps` wrote, or None for anything that is not one."""
    if isinstance(value, str):
        return _NON_FINITE.get(value)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def _spelled_out(value: object) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spelled_out(item) for item in value]
    return value
