"""Reads the values of a search's parameter as they are typed after `--search`."""

from typing import Any

from gpudeck.common.scalars import parse_scalar
from gpudeck.common.words import split_values


def from_flag(text: str) -> list[Any] | dict[str, Any]:
    """Turn `1e-5:1e-2:log`, `0:500:100` or `8,16,64` into what a file would hold."""
    words = [word.strip() for word in split_values(text)]
    if len(words) > 1 and not any(word.lower().endswith(":log") for word in words):
        return [parse_scalar(word) if word else "" for word in words]
    low, *rest = (parse_scalar(part.strip()) for part in text.split(":"))
    if len(words) > 1 or isinstance(low, str) or len(rest) not in (1, 2):
        raise ValueError(
            f"'{text}' is neither a range nor a list. "
            "Write MIN:MAX, MIN:MAX:log, MIN:MAX:STEP or A,B"
        )
    written = dict(zip(("min", "max", "step"), (low, *rest), strict=False))
    if text.strip().lower().endswith(":log") and "step" in written:
        return {"min": low, "max": written["max"], "log": True}
    return written
