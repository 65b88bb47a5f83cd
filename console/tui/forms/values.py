"""Turns a field's text into its value, or into the several values of a sweep, and back."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Sequence
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import flag
from gpudeck.common.scalars import resolve_scalars
from gpudeck.common.words import as_word, split_values
from gpudeck.console.cli.backend_command import passed_on_value
from gpudeck.console.tui.forms.fields import FormField

_BAR = re.compile(r"""\s\|(?:\s|$)(?=(?:[^'"]|'[^']*'|"[^"]*")*$)""")  # outside quotes
_THOUSANDS = r"[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*"
_BARE = r"[\w./+-]+"


def pieces(field: FormField, text: str, cwd: str) -> list[str]:
    """Return the text of each of a field's values. A path that exists is one value."""
    text = text.strip(" ")
    if not (text and field.separator):
        return [text] if text else []
    if field.separator == "," and re.fullmatch(_THOUSANDS, text):
        problem = f"Commas divide the values of a sweep. Write {text.replace(',', '')}."
        raise UserError(problem, key=field.name)
    found = _divided(field, text)
    if len(found) > 1 and os.path.lexists(os.path.join(cwd, os.path.expanduser(text))):
        return [text]
    return found if field.repeat else [_unquoted(piece) for piece in found]


def value_of(field: FormField, piece: str) -> Any:
    """Return one value, as the command line would give it."""
    try:
        is_list = field.repeat and not (field.part == "extra" and piece.startswith("["))
        words = shlex.split(piece) if is_list else [piece]
        if field.part == "extra":
            return resolve_scalars(passed_on_value(words), field.name)
        if field.switch and "${" not in piece:
            return flag(piece)
    except (ValueError, UserError) as error:
        raise UserError(f"{field.name}: {str(error).rstrip('.')}.", key=field.name) from None
    return words if field.repeat else piece


def axis_word(field: FormField, piece: str) -> str:
    """Write one of a field's several values as `--sweep` takes it."""
    if field.repeat and not piece.startswith("["):
        words = as_words(value_of(field, piece))
        return f"[{','.join(w if re.fullmatch(_BARE, w) else _quoted(w) for w in words)}]"
    is_plain = len(_at_commas(piece)) == 1 and not piece.startswith('"')
    return piece if is_plain else _quoted(piece)


def as_words(value: Any) -> list[str]:
    return [as_word(item) for item in (value if isinstance(value, list | tuple) else [value])]


def text_of(field: FormField, value: Any) -> str:
    """Write a value as the text that gives it, and no sweep."""
    if field.repeat:
        return shlex.join(as_words(value))
    word = as_word(value)
    return _quoted(word) if field.separator and _divided(field, word) not in ([word], []) else word


def swept_text(field: FormField, values: Sequence[str]) -> str:
    """Write values as the text that gives a job for each."""
    return ("," if field.separator == "," else " | ").join(text_of(field, v) for v in values)


def _divided(field: FormField, text: str) -> list[str]:
    parts = _BAR.split(text)
    if field.separator == ",":
        parts = [piece for part in parts for piece in _at_commas(part)]
    return [part.strip(" ") for part in parts if part.strip(" ")]


def _at_commas(text: str) -> list[str]:
    try:
        return split_values(text)
    except ValueError:  # with a bracket open, nothing divides it
        return [text]


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _unquoted(piece: str) -> str:
    """Take off the quotes that keep a comma or a bar within one value."""
    if not re.fullmatch(r"""(["']).*[,|].*\1""", piece, re.DOTALL):
        return piece
    try:
        return str(json.loads(piece))
    except ValueError:
        return piece[1:-1]
