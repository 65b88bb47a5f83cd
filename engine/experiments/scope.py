"""Looks up what the `${names}` in one job stand for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.words import NULL, as_word
from gpudeck.engine.jobs.substitution import fill_all

LONGEST_VALUE = 100_000  # a little under what Linux allows one argument
MOST_FILLED_IN = 2_000_000  # and about what it allows a whole command
MAX_DEPTH = 32
_NOTHING: Mapping[str, object] = {}


class UnknownName(UserError):
    """A `${name}` that cannot be filled in."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.placeholder = f"${{{name}}}"


class Scope:
    """Returns the value of a name, filling in that value's own placeholders on first use.

    `others` gives the names that are not values or variables, and raises KeyError for the rest.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        environment: Mapping[str, str],
        others: Callable[[str], object] = _NOTHING.__getitem__,
        other_names: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self._values, self._environment = values, environment
        self._others, self._other_names = others, other_names
        self.used: set[str] = set()
        self._filled: dict[str, tuple[object, int]] = {}  # each with its length
        self._characters = 0
        self._open: list[str] = []

    def __call__(self, name: str) -> object:
        if ":" in name:
            return None
        self.used.add(name)
        if name in self._values:
            return self._value(name)
        if name.startswith("env."):
            if name[4:] not in self._environment:
                raise UnknownName(name, f"${{{name}}}: {name[4:]} is not set. Export it first.")
            value: object = self._environment[name[4:]]
        else:
            try:
                value = self._others(name)
            except KeyError:
                raise self._unknown(name) from None
        return self._counted(name, value, len(str(value)))

    def _value(self, name: str) -> object:
        if name not in self._filled:
            if len(self._open) >= MAX_DEPTH:
                raise UnknownName(name, f"Values refer to each other more than {MAX_DEPTH} deep.")
            if name in self._open:
                chain = " -> ".join((*self._open, name))
                raise UnknownName(name, f"These values refer to each other in a cycle: {chain}.")
            self._open.append(name)
            value = fill_all(self._values[name], self)
            self._open.pop()
            if (length := len(as_word(value))) > LONGEST_VALUE:
                raise UnknownName(name, f"${{{name}}} is over {LONGEST_VALUE:,} characters long.")
            self._filled[name] = NULL if value is None else value, length
        return self._counted(name, *self._filled[name])

    def _counted(self, name: str, value: object, length: int) -> object:
        self._characters += length
        if self._characters > MOST_FILLED_IN:
            raise UnknownName(name, f"Its values come to over {MOST_FILLED_IN:,} characters.")
        return value

    def _unknown(self, name: str) -> UnknownName:
        hint = suggest(name, [*self._values, *self._other_names()])
        if name in self._environment:
            hint = f" Did you mean 'env.{name}'?"
        return UnknownName(
            name, f"Unknown name in ${{{name}}}.{hint} For a literal ${{, write $${{."
        )
