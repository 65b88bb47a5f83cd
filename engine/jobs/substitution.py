"""Fills `${name}` into text, and into shell strings so that each value stays one word."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from gpudeck.common.words import NULL, as_word

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^{}]*)\}")

Lookup = Callable[[str], object]  # a name's value, or None to leave the placeholder as it is


class _Absent(str):
    """The empty value among flags, which leaves no word in a command."""


ABSENT = _Absent()


def with_absent_flags(values: Sequence[Any]) -> list[Any]:
    """Mark the empty value of a sweep whose others are flags, as in `[--amp, ""]`."""
    empty = [as_word(value) in ("", "null", "~") for value in values]
    others = [as_word(value) for value, skip in zip(values, empty, strict=True) if not skip]
    if not (others and all(re.match(r"--?[A-Za-z]", word) for word in others)):
        return list(values)
    return [ABSENT if skip else value for value, skip in zip(values, empty, strict=True)]


def fill_words(words: Iterable[Any], lookup: Lookup, *, unescape: bool = True) -> list[str]:
    """Fill in a command's arguments, and leave out the flags that are absent."""
    filled = fill_all(list(words), lookup, unescape=unescape)
    return [as_word(word) for word in filled if word is not ABSENT]


def fill(text: str, lookup: Lookup, *, shell: bool = False, unescape: bool = True) -> str:
    """Replace each `${name}` in a text by its value, quoted for a shell if `shell` is set.

    With `unescape`, `$${` becomes a literal `${`. Filled-in values are never scanned again.
    """

    def replace(match: re.Match[str]) -> str:
        if match[1] is None:
            return "${" if unescape else match[0]
        if (value := lookup(match[1])) is None:
            return match[0]
        if value is ABSENT:
            return ""
        word = as_word(value)
        return _quote(word, _open_quote(text, match.start())) if shell else word

    return _PLACEHOLDER.sub(replace, text) if "${" in text else text


def fill_all(value: Any, lookup: Lookup, *, unescape: bool = True) -> Any:
    """Fill in every string in a nested value. A lone placeholder keeps its value's type."""
    if isinstance(value, str):
        whole = _PLACEHOLDER.fullmatch(value)
        if whole and whole[1] is not None and (found := lookup(whole[1])) is not None:
            return None if found is NULL else found
        return fill(value, lookup, unescape=unescape)
    if isinstance(value, dict):
        return {key: fill_all(item, lookup, unescape=unescape) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fill_all(item, lookup, unescape=unescape) for item in value]
    return value


def _quote(word: str, open_quote: str) -> str:
    quoted = shlex.quote(word)
    # Inside the user's quotes: close them, add the value in ours, and open them again.
    return word if quoted == word else f"{open_quote}{quoted}{open_quote}"


@lru_cache(4096)  # each point of a sweep asks the same
def _open_quote(text: str, end: int) -> str:
    """Return the quote that a shell is inside after reading up to `end`, or ""."""
    prefix = text[:end]
    stack = [""]  # one entry per level of $( )
    index = 0
    while index < len(prefix):
        char, quote = prefix[index], stack[-1]
        if quote == "'":
            stack[-1] = "" if char == "'" else quote
        elif char == "\\":
            index += 1
        elif prefix.startswith("$(", index) or (char == "(" and not quote):
            stack.append("")
            if char == "$":
                index += 1
        elif char == '"':
            stack[-1] = "" if quote else '"'
        elif quote:
            pass
        elif char == "'":
            stack[-1] = "'"
        elif char == ")" and len(stack) > 1:
            stack.pop()
        elif char == "#" and (index == 0 or prefix[index - 1].isspace()):
            index = (prefix + "\n").index("\n", index)
        index += 1
    return stack[-1]
