"""Reads the unquoted values of YAML and the command line.

They keep their text until it is known whether the text or its meaning is wanted.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from gpudeck.common.options import Parser, option_for, text

COMMIT = r"(?=.{7})\d+e\d+"  # 8471e23 is as long as git's short ids, and nobody's number

_INT = r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)"  # 2026_01 is a name
_FLOAT = r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)"
_WORDS: dict[str, Any] = {"": None, "~": None, "null": None, "true": True, "false": False}
# Where no declaration is at hand, the key says that a value is text. These hold for any program.
NAME_KEY = r"(.*[_.-])?(name|revision|commit|path|dir|file|tag|version)"
# Under these too, a number is text to the Trainer, a merge config or the settings.
_TEXT_KEY = (
    r"(.*[_-])?(names|dataset|config|split|column|field|token|template|tags|project|source|modules"
    r"|(model|repo|space|bucket)[_-]id|base[_-]model)|models?|base|lora|filter|output|tasks"
    r"|target|account|partition|qos|constraint|setup|sbatch|notify|patterns|theme"
)
_TEXT_TABLES = ("venvs", "keys", "models")  # the keys in these are the user's own


class TypedScalar:
    """Holds a number, truth value or null with the text that it was typed as, like `12.10`."""

    __slots__ = ("text", "value")

    def __init__(self, text: str, value: float | None) -> None:
        self.text, self.value = text, value

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        return bool(self.value)


def parse_scalar(word: str) -> Any:
    """Read unquoted text as a number, a truth value or None, or else leave it as text.

    The result is a `TypedScalar` if writing the value anew would give other text.
    """
    value: Any = word
    if len(word) > 64 or re.fullmatch(COMMIT, word):
        return word
    if re.fullmatch(_INT, word):
        value = int(word)
    elif re.fullmatch(_FLOAT, word) and math.isfinite(float(word)):
        value = float(word)
    elif word.lower() in _WORDS:
        value = _WORDS[word.lower()]
    else:
        return word
    return value if word == ("null" if value is None else text(value)) else TypedScalar(word, value)


def parsed_value(value: Any) -> Any:
    """Return the value of a `TypedScalar`, and any other value as it is."""
    return value.value if isinstance(value, TypedScalar) else value


def resolve_scalars(value: Any, key: str = "") -> Any:
    """Replace each nested `TypedScalar` by its value, or by its text under a key for text."""
    if isinstance(value, TypedScalar):
        is_number = type(value.value) in (int, float)
        return (
            value.text
            if is_number and re.fullmatch(_TEXT_KEY, key)
            else resolve_parameters(value, key)
        )
    if isinstance(value, list):
        return [resolve_scalars(item, key) for item in value]
    if isinstance(value, dict):
        table = key in _TEXT_TABLES
        return _with_values(
            value, lambda own, item: resolve_scalars(item, "name" if table else own)
        )
    return value


def resolve_parameters(value: Any, key: str = "") -> Any:
    """Replace each nested `TypedScalar` by its value, or by its text under a `NAME_KEY`.

    This is for keys that users choose, of which less is known than `resolve_scalars` assumes.
    """
    if isinstance(value, TypedScalar):
        is_name = value.value is not None and re.fullmatch(NAME_KEY, key)
        return value.text if is_name else value.value
    if isinstance(value, list):
        return [resolve_parameters(item, key) for item in value]
    if isinstance(value, dict):
        return {own: resolve_parameters(item, own) for own, item in value.items()}
    return value


def resolve_options(cls: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each `TypedScalar` by its text or its value, as the class's option takes it.

    Keys that the class does not declare are left to `resolve_scalars`.
    """

    def one(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [one(key, item) for item in value]
        if isinstance(value, TypedScalar) and (option := option_for(cls, key)):
            is_text = value.value is not None and _gives_text(option.parse, value.text)
            return value.text if is_text else value.value
        return resolve_scalars(value, key)

    return {key: one(key, value) for key, value in values.items()}


def with_usual_exponents(value: Any) -> Any:
    """Respell each number with a negative exponent as Python does, so `1e-5` becomes `1e-05`."""
    if isinstance(value, TypedScalar):
        return value.value if "e-" in value.text.lower() else value
    if isinstance(value, list):
        return [with_usual_exponents(item) for item in value]
    if isinstance(value, dict):
        return _with_values(value, lambda _, item: with_usual_exponents(item))
    return value


def _gives_text(parse: Parser, word: str) -> bool:
    try:
        return isinstance(parse(word), str)
    except ValueError:
        return False


def _with_values(mapping: dict[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Change the values in a copy, which for a `Section` still knows its lines."""
    from copy import copy

    changed = copy(mapping)
    changed.update({key: change(key, item) for key, item in mapping.items()})
    return changed
