"""Reads the values that a program gives to `Deck`, as the command line reads what is typed."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from gpudeck.common import options
from gpudeck.common.errors import UserError
from gpudeck.common.units import parse_duration
from gpudeck.engine.model.job import Job, JobRow
from gpudeck.engine.model.options import label

T = TypeVar("T")
_MOST_BITS = 4096  # Python refuses to print a far longer integer


def parsed(name: str, parse: Callable[[Any], T], value: object) -> T:
    """Parse a value that must be given, or raise a `UserError` that names it."""
    try:
        if value is None:
            raise ValueError("expected a value, not None")
        return parse(normalized(value))
    except ValueError as error:
        raise UserError(f"{name}: {error}.", key=name) from None
    except RecursionError:
        raise UserError(f"{name}: it holds itself, or is nested too deeply.", key=name) from None


def optional(name: str, parse: Callable[[Any], T], value: object) -> T | None:
    """Parse a value for which None means that it is not given."""
    return None if value is None else parsed(name, parse, value)


def switch(name: str, value: object) -> bool:
    """Parse a truth value, where None is false."""
    return bool(optional(name, options.flag, value))


def keywords(name: str, values: object) -> dict[str, Any]:
    """Check a mapping of options, and normalize its values for their declarations to parse."""
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        raise UserError(f"{name}: expected a mapping from names to values.", key=name)
    return {key: optional(key, lambda same: same, value) for key, value in values.items()}


def normalized(value: Any) -> Any:
    """Turn a value into what a file or a command line could have held."""
    if isinstance(value, int) and value.bit_length() > _MOST_BITS:
        raise ValueError("that number is too large")
    if isinstance(value, str):
        value.encode(errors="surrogateescape")  # refuses text that no command line could hold
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Job | JobRow):
        return value.ref
    if isinstance(value, str):  # the text of an enum's member, and not its name
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | os.PathLike):
        return os.fsdecode(value if isinstance(value, os.PathLike) else bytes(value))
    if isinstance(value, Mapping):
        return {_key(key): normalized(item) for key, item in value.items()}
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # of numpy or torch
        item = value.item()
        try:  # as it prints: numpy's float32 of 0.1 is 0.1
            return float(str(value)) if isinstance(item, float) else normalized(item)
        except ValueError:
            return item
    if isinstance(value, Iterable):
        return [normalized(item) for item in value]
    return next((kind(value) for kind in (int, float) if isinstance(value, kind)), str(value))


def command(value: object) -> str | list[str]:
    """Parse a string for the shell, or a list of words."""
    if isinstance(value, str):
        return options.text(value)
    if not isinstance(value, list) or None in value:
        raise ValueError("expected a string, or a list of words")
    return [options.text(word) for word in value]


def words(value: object) -> list[str]:
    """Parse one word or several."""
    return [options.text(word) for word in (value if isinstance(value, list) else [value])]


def seconds(value: object) -> float:
    """Parse a number of seconds, or a duration such as `2h`."""
    if isinstance(value, str):
        return parse_duration(value)
    return float(options.at_least(0, options.number)(value))


def age_in_seconds(value: object) -> float:
    """Parse how long ago, refusing text with no unit: `7` more likely means days than seconds."""
    result = seconds(value)
    if result and isinstance(value, str) and value.strip().isdecimal():
        raise ValueError(f"add a unit, like {value}d or {value}h")
    return result


def gpu_limit(value: object) -> int | None:
    """Parse a number of GPUs, or `none`."""
    return None if str(value).lower() == "none" else int(options.at_least(0)(value))


def group(value: object) -> str | None:
    """Parse a group's name, where "" means none."""
    return None if value == "" else label(value)


def _key(key: object) -> object:
    made = normalized(key)
    return options.text(made) if isinstance(made, list | dict) else made
