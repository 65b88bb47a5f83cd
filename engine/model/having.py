"""What a job must have to be chosen: tags, and parameters or metrics that pass tests."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.options import text

Words = str | Iterable[str] | None

NAME = r"[^\W\d][\w./@:-]*"
SIGN = r"<=|>=|!=|==|<|>|="
_VALUE = r"""'[^']*'|"[^"]*"|(?!and\s)[^\s'"<>=!&|][^\s<>&|=]*"""
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_LONGEST_TAG = 60


class Condition(NamedTuple):
    """One test of a parameter or a metric, such as `lr<1e-4`."""

    name: str
    sign: str
    values: tuple[str, ...]  # `=` and `!=` take several
    place: str  # where it was written, for a message

    def holds_for(self, value: Any) -> bool:
        """Test a job's value. Only a number is less or more than anything."""
        if self.sign in _ORDERS:
            number = _number(value)
            return number is not None and _ORDERS[self.sign](number, float(self.values[0]))
        return any(_is_same(value, wanted) for wanted in self.values) == (self.sign != "!=")


class Having(NamedTuple):
    """The tags that a job must all have, and the conditions that it must all meet."""

    tags: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()

    @classmethod
    def of(cls, tag: Words, where: Words) -> Having:
        """Read what was given as `tag` and `where`, or raise."""
        written = _texts("where", where)
        return cls(tags_in("tag", tag), tuple(c for each in written for c in conditions_in(each)))

    def __bool__(self) -> bool:
        return bool(self.tags or self.conditions)


ANYTHING = Having()


def tags_in(option: str, given: Words) -> tuple[str, ...]:
    """Read one tag or several, which commas may part, or raise an error that names the option."""
    tags = [tag.strip() for each in _texts(option, given) for tag in each.split(",")]
    for tag in tags:
        if not (tag.isprintable() and re.fullmatch(rf"(?!-)\S{{1,{_LONGEST_TAG}}}", tag)):
            raise UserError(
                f"{option}: {tag[:80]!r} cannot be a tag. A tag is one word of up to "
                f"{_LONGEST_TAG} characters, with no comma in it and no - at its start.",
                key=option,
            )
    return tuple(dict.fromkeys(tags))


def conditions_in(written: str) -> list[Condition]:
    """Read conditions that `and` joins, or raise an error that points at the fault."""
    at, conditions = 0, []

    def place() -> str:
        return f"--where {written[:200]!r}, at character {at + 1}"

    def take(pattern: str, expected: str) -> str:
        nonlocal at
        if not (found := re.compile(rf"({pattern})\s*").match(written, at)):
            raise UserError(f"{place()}: expected {expected}.", key="where")
        at = found.end()
        return found[1]

    take("", "")
    while True:
        start = place()
        name = take(NAME, "the name of a parameter or a metric, as in 'lr<1e-4'")
        sign = take(SIGN, "one of < <= > >= = !=. In a shell, put quotes around the whole test")
        if sign in _ORDERS:
            number = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf)(?![^\s&])"
            values: tuple[str, ...] = (take(number, f"a number after {sign}"),)
        elif (value := take(_VALUE, f"a value after {sign}"))[0] in "'\"":
            values = (value[1:-1],)
        else:
            values = tuple(value.split(","))
        conditions.append(Condition(name, sign, values, start))
        if at == len(written):
            return conditions
        take(
            r"(?i:and)\b|&&",
            "`and`, or the end. Write rank=8,16 for either value, and quote one with spaces",
        )


def _texts(option: str, given: object) -> list[str]:
    if given is None:
        return []
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | dict)
    try:
        return [text(each) for each in (given if several else [given])]  # type: ignore[attr-defined]
    except ValueError as error:
        raise UserError(f"{option}: {error}.", key=option) from None


def _number(value: object) -> float | None:
    """Return a value as a number, which a YAML file may have left as text such as `1e-4`."""
    try:
        return None if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return None


def _is_same(value: Any, wanted: str) -> bool:
    from fnmatch import fnmatchcase

    if isinstance(value, list | tuple):
        return any(_is_same(item, wanted) for item in value)
    if value is None or isinstance(value, bool):
        return wanted == "*" or _CONSTANTS.get(wanted.lower(), wanted) is value
    if isinstance(value, int) and re.fullmatch(r"-?\d{1,99}", wanted):  # a float would round a seed
        return value == int(wanted)
    # Text such as the revision 1.10 is not the number 1.1.
    is_numeric = not isinstance(value, str) or re.fullmatch(r"[\d.]+[eE]-\d+", value)
    if is_numeric and (ours := _number(value)) is not None:
        theirs = _number(wanted)
        if theirs is not None:
            return ours == theirs or (math.isnan(ours) and math.isnan(theirs))
    return str(value) == wanted or fnmatchcase(str(value), wanted)
