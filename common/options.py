"""Declares options once, on a class, as the source of their flags, file keys and form fields."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.units import parse_duration, parse_size

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


T = TypeVar("T")
V = TypeVar("V", bound="Values")
Parser = Callable[[Any], Any]
Formatter = Callable[[Any], str]
# What may be typed: the words themselves, or a kind of thing that the console looks up.
Completer = (
    tuple[str, ...]
    | Literal["path", "folder", "command", "model", "dataset", "column"]
    | Literal["job", "group", "tag", "venv", "target"]
)


class Option(NamedTuple):
    """Says how one option is read, written, completed and shown."""

    parse: Parser  # takes text or a YAML value; raises ValueError with the reason
    help: str
    metavar: str
    aliases: tuple[str, ...]
    repeat: bool  # the flag may be repeated, and the value is a tuple
    positional: bool  # may also be given without its flag
    rest: bool  # a dict that collects every key that no other option has
    format: Formatter = str  # writes one value as text that `parse` takes
    completer: Completer = ()
    section: str = ""  # the heading that groups it with others in a form

    def to_text(self, value: Any) -> str:
        """Write the option's value as a person would type it."""
        if value is None:
            return ""
        if not self.repeat:
            return self.format(value)
        import shlex

        return shlex.join(map(self.format, value))


class ValueType(Generic[T]):
    """A parser that brings its formatter and completer, so that a declaration need name neither."""

    def __init__(
        self, parse: Callable[[Any], T], format: Formatter | None = None, completer: Completer = ()
    ) -> None:
        self.parse, self.format, self.completer = parse, format or text, completer

    def __call__(self, value: object) -> T:
        return self.parse(value)


def value_type(parse: Parser) -> "ValueType[Any]":
    """Return the parser as a `ValueType`. A plain function's values are written as they are."""
    return parse if isinstance(parse, ValueType) else ValueType(parse)


class _Declaration:
    """Registers its option with the class, and leaves the default in its own place."""

    def __init__(self, option: Option, default: Any) -> None:
        self.option, self.default = option, default

    def __set_name__(self, owner: type, name: str) -> None:
        _OWN.setdefault(owner, {})[name] = self.option
        setattr(owner, name, self.default)


_OWN: dict[type, dict[str, Option]] = {}


def option(
    parse: Parser,
    help: str,
    default: Any = None,
    *,
    metavar: str = "",
    aliases: tuple[str, ...] = (),
    repeat: bool = False,
    positional: bool = False,
    format: Formatter | None = None,
    completer: Completer = (),
    section: str = "",
) -> Any:
    """Declare an option. Its formatter and completer default to those of its parser."""
    kind = value_type(parse)
    declared = Option(
        parse,
        help,
        metavar,
        aliases,
        repeat,
        positional,
        rest=False,
        format=format or kind.format,
        completer=completer or kind.completer,
        section=section,
    )
    return _Declaration(declared, () if repeat else default)


def rest(help: str) -> Any:
    """Declare a dataclass field that collects every undeclared key.

    On the command line, their values are YAML scalars.
    """
    from dataclasses import field

    declared = Option(dict, help, "", (), repeat=False, positional=False, rest=True)
    return _Declaration(declared, field(default_factory=dict))


def table(parse: Parser, help: str) -> Any:
    """Declare an option that maps names to values."""

    def parse_table(value: object) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError("expected 'name: value' entries")
        if empty := [key for key, item in value.items() if item is None]:
            raise ValueError(f"'{empty[0]}' has no value")
        return {key: parse(item) for key, item in value.items()}

    return option(parse_table, help, MappingProxyType({}))


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Values:
    """Holds parsed options, which cannot be changed.

    It stands in for a frozen dataclass, whose import would add a fifth to a command's time.
    """

    def __init__(self, **values: Any) -> None:
        vars(self).update({k: v for k, v in values.items() if v != getattr(type(self), k)})

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} cannot be changed; use `replace`")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def given(self) -> dict[str, Any]:
        """Return the options that are not at their default."""
        return dict(vars(self))

    def replace(self: V, **changes: Any) -> V:
        """Return a copy with these options changed."""
        return type(self)(**{**vars(self), **changes})


def declared(cls: Any) -> dict[str, Option]:
    """Return a class's options by name, those of its bases first."""
    return {k: o for base in reversed(cls.__mro__) for k, o in _OWN.get(base, {}).items()}


def spellings(cls: Any) -> dict[str, str]:
    """Map every accepted key to the field that it sets."""
    named = {name: o for name, o in declared(cls).items() if not o.rest}
    return {key: name for name, o in named.items() for key in (name, *o.aliases)}


@cache
def _lookup_tables(cls: Any) -> tuple[dict[str, Option], dict[str, str], str | None]:
    options = declared(cls)
    return options, spellings(cls), next((name for name, o in options.items() if o.rest), None)


def option_for(cls: Any, key: str) -> Option | None:
    """Find the option that a key sets, under any of its spellings."""
    options, known, _ = _lookup_tables(cls)
    return options.get(known.get(key.replace("-", "_"), ""))


def parse_values(cls: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Parse the given options, and return them under their field names. None means not given."""
    options, known, collector = _lookup_tables(cls)
    parsed: dict[str, Any] = {}
    for key, value in values.items():
        name = known.get(key.replace("-", "_"))
        if name is None and collector:
            parsed.setdefault(collector, {})[key.replace("-", "_")] = value
        elif name is None:
            raise UserError(f"Unknown option '{key}'.{suggest(key, known)}", key=key)
        elif name in parsed:
            raise UserError(f"'{key}' sets '{name}' a second time. Keep one.", key=key)
        elif value is not None:
            parsed[name] = _parse_one(options[name], key, value)
    return parsed


def build(cls: type[T], values: Mapping[str, Any]) -> T:
    """Make an instance of a class of options from unparsed values."""
    return cls(**parse_values(cls, values))


def _parse_one(declaration: Option, key: str, value: Any) -> Any:
    try:
        if not declaration.repeat:
            return declaration.parse(value)
        if isinstance(value, Mapping):
            value = [f"{name}={_text_or_empty(item)}" for name, item in value.items()]
        items = value if type(value) in (list, tuple) else [value]  # a Job is one value
        return tuple(declaration.parse(item) for item in items)
    except ValueError as error:
        raise UserError(f"{key}: {error}.", key=key) from None


def _text_or_empty(value: object) -> str:
    return "" if value is None else text(value)


def text(value: object) -> str:
    """Parse one value as text, and refuse a list or a mapping."""
    if isinstance(value, list | tuple | dict):
        raise ValueError("expected one value, not a list or a mapping")
    result = str(value).lower() if isinstance(value, bool) else str(value)
    if "\0" in result:
        raise ValueError("text cannot hold a NUL character")
    return result


def _parse_flag(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f"'{value}' is not true or false")
    return word in ("true", "yes", "on", "1")


def _exact_size(count: int) -> str:
    power = max(p for p in range(5) if count % 1024**p == 0)
    return f"{count // 1024**power}{'BKMGT'[power]}"


def _exact_duration(seconds: float) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    length, unit = next((pair for pair in units if seconds % pair[0] == 0), (1, "s"))
    return f"{seconds / length:.10g}{unit}"


# A switch: `--name` and `--no-name` on the command line.
flag: Callable[[object], bool] = ValueType(_parse_flag, completer=("true", "false"))
size = ValueType(parse_size, _exact_size)
duration = ValueType(parse_duration, _exact_duration)


def number(value: object) -> float:
    """Parse a finite number."""
    try:
        result = float(text(value))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"'{value}' is not a number")
    return result


def integer(value: object) -> int:
    """Parse a whole number, which may be written like `1e3`."""
    result = number(value)
    if not result.is_integer() or abs(result) > 2**53:
        raise ValueError(f"'{value}' is not a whole number")
    return int(result)


def at_least(least: float, parse: Parser = integer) -> Parser:
    """Make a parser that refuses a value below `least`."""

    def parse_bounded(value: object) -> Any:
        if (result := parse(value)) < least:
            raise ValueError(f"must be {least:g} or more, not {value}")
        return result

    return ValueType(parse_bounded, value_type(parse).format)


def choice(*words: str) -> Parser:
    """Make a parser that takes one of these words, which help lists and a shell completes."""

    def parse_choice(value: object) -> str:
        if (word := text(value).strip().lower()) not in words:
            raise ValueError(f"'{value}' is not one of {', '.join(words)}")
        return word

    return ValueType(parse_choice, completer=words)
