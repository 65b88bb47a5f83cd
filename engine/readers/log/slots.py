"""Cuts a line into its wording and its slots, the places where it holds a number."""

from __future__ import annotations

import re

FLOAT = r"[-+]?(?:(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[-+]?\d{1,3})?|nan|inf(?:inity)?)"
WRAPPER = r"(?:(?:tensor|np\.float\d\d|array)\(\[?)?"

# Digits that are part of a word, as in `acc@1` and `top-5`, are wording. Those of a count are not,
# as in `epoch3`, or in `E100/500`, where it has outgrown its padding. Nor are those of `loss0.312`.
_STARTS = (
    r"(?=[-+.\dni])(?:(?<![\w.@])(?<![a-z]-)(?<!top )(?<!map50-)(?<!@\d\.\d:)"
    r"|(?=\d)(?:(?<=epoch)|(?<=\bstep)|(?<=\biter)|(?<=\bepoch[-_])|(?<=\bstep-)|(?<=\biter-)"
    r"|(?:(?<=loss)|(?<=acc))(?<![-/]loss)(?<![-/]acc)(?=\d{1,9}\.\d\d)"
    r"|(?<=[^\0-\x7f])|(?:(?<=\b[a-z])|(?<=\b[a-z]{2}))(?=\d{1,9}/\d{1,9}(?![\w/.]))))"
)
# Dates, times of day, durations and versions vary from line to line, and are no numbers.
_TIME = (
    r"(?:\d{1,4}[-/]\d\d?[-/]\d{1,4}[t_ ]|\d\d[-/]\d\d )?\d{1,4}:\d\d(?::\d\d){0,2}(?![\d/])"
    r"(?:[.,]\d{1,9})?(?:\+\d\d:\d\d)?"
    r"|\d{4}[-/]\d\d?[-/]\d\d?(?!\d)|\d{1,9}(?:\.\d{1,9}){2,4}"
    r"|\d{1,4}[dhms](?: ?[\d.]{1,9}(?:ms|[hms])\b|\d{1,3}m\d{1,3}s)"
)
_NUMBER = (
    r"(?!(?<=\[)\d+,\d+\])[1-9]\d{0,2}(?:,\d{3}){1,6}(?!\d)(?:\.\d{1,30})?"
    r"|[-+]?(?:(?:\d{1,30}(?:\.\d{1,30}|\.(?=e[-+]))?|\.\d{1,30})(?:e[-+]?\d{1,3})?(?!\d)"
    r"|(?<!of )(?:nan|inf(?:inity)?)\b)"
)
_SLOT = re.compile(rf"{_STARTS}(?:{_TIME}|({_NUMBER}))", re.ASCII)
# Padding and the drawing of a home-made bar vary too.
_VARYING = dict.fromkeys(map(ord, " =>.#-█▏▎▍▌▋▊▉░━─"))

Numbers = list[str | None]  # each slot's text; None for a date or a time


def cut(lowered: str) -> tuple[list[str], Numbers]:
    """Return the wording around a line's slots, which has one more part than they, and theirs."""
    parts = _SLOT.split(lowered)
    return parts[::2], parts[1::2]


def template_key(wording: list[str]) -> str:
    """Return what all the lines that one statement prints have in common."""
    return "\n".join(wording).translate(_VARYING)


def spans(lowered: str) -> list[tuple[int, int]]:
    """Return where each slot of a line starts and ends."""
    return [match.span() for match in _SLOT.finditer(lowered)]


def value_of(text: str) -> float:
    return float(text.replace(",", "") if "," in text else text)
