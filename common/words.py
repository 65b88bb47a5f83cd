"""Turns values into the words of a command, and a command line into words."""

import json
import re
import shlex

from gpudeck.common.errors import UserError

_JSON_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?"
NULL = object()  # stands for a value that is itself null, where None would mean "no value"


def as_word(value: object) -> str:
    """Return a value as it stands in a command: as it was typed, or else as JSON spells it."""
    if value is None or isinstance(value, bool | list | tuple | dict):
        return _bracketed(value, in_mapping=False)
    return "null" if value is NULL else str(value)


def _bracketed(value: object, *, in_mapping: bool) -> str:
    """Keep values as typed, except where that would make a mapping invalid as JSON."""
    from gpudeck.common.scalars import TypedScalar

    if isinstance(value, dict):
        pairs = (
            f"{json.dumps(str(key), ensure_ascii=False)}:{_bracketed(item, in_mapping=True)}"
            for key, item in value.items()
        )
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(_bracketed(item, in_mapping=in_mapping) for item in value)}]"
    if isinstance(value, TypedScalar):
        if value.text and (not in_mapping or re.fullmatch(_JSON_NUMBER, value.text)):
            return value.text
        value = value.value
    return json.dumps(value, ensure_ascii=False, default=str)


def split(line: str, *, key: str) -> list[str]:
    """Split a line as a shell would. `key` names the option that an error is about."""
    try:
        return shlex.split(line)
    except ValueError as error:
        raise UserError(f"{error} in: {line}", key=key) from None


def split_values(text: str) -> list[str]:
    """Split at commas, except within brackets or quotes, as Hydra does: `[64,64],[128,128]`."""
    values, depth = [""], 0
    for piece in re.findall(r"""(?<![^,\[({:= ])(?:"[^"]*"|'[^']*')|.""", text, re.DOTALL):
        depth += (piece in ("[", "(", "{")) - (piece in ("]", ")", "}"))
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    if depth:
        raise ValueError(f"the brackets in '{text}' do not match")
    return values
