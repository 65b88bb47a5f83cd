"""Reads the mappings of a merge config, so that each complaint says where it belongs."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from gpudeck.backends.merge.recipe import Model
from gpudeck.backends.protocol.documents import Section
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import Parser, text

Warn = Callable[[str], None]


class Context(NamedTuple):
    """What reading a config needs: where its paths start, and where its warnings go."""

    folders: tuple[str, ...]  # where a relative path may start: the job's folder, then the file's
    warn: Warn
    pending: Callable[[str], bool] = lambda name: False  # whether an earlier job will make it
    stages: Collection[str] = ()  # the names of the config's earlier merges

    def locate(self, name: str) -> str:
        """Return a path that the job can open. A Hub id, or a path yet to exist, stays as given."""
        for folder in () if name in self.stages else self.folders:
            if os.path.exists(path := os.path.join(folder, os.path.expanduser(name))):
                return os.path.normpath(path)
        return name

    def model(self, value: object) -> Model:
        """Parse `name@revision+adapter`, or mergekit's longer form with `model` and `lora`."""
        if isinstance(value, Mapping):
            if unknown := [key for key in value if key not in ("model", "lora")]:
                raise ValueError(f"'{unknown[0]}' is not supported in a model's name")
            names = [_with_revision(value.get("model"))]
            names += [_with_revision(value["lora"])] if value.get("lora") else []
        else:
            whole = text(value).strip()
            is_path = os.path.exists(self.locate(whole)) or self.pending(whole)
            names = [whole] if is_path else whole.rsplit("+", 1)
        if not all(names):
            raise ValueError("a model's name is empty")
        return Model(*map(self.locate, names))


class Fields:
    """Reads one mapping, from a file or from the job's options, and locates its errors."""

    def __init__(self, values: Mapping[str, Any], context: Context, key: str | None = None) -> None:
        self.values = {name: value for name, value in values.items() if value is not None}
        self.source, self.context = values, context
        self._section = values if isinstance(values, Section) else None
        self._key = key  # the job option that this mapping stands under

    def error(self, message: str, key: str | None = None) -> UserError:
        if self._section is not None:
            return self._section.error(message, key)
        return UserError(f"In the merge, {message}", key=self._key or key)

    def warn(self, message: str, key: str) -> None:
        self.context.warn(str(self.error(message, key)))

    def expect(self, known: Collection[str]) -> None:
        for key in self.values:
            if key not in known:
                self.refuse_misspelt(key, known)
                self.warn(f"the unknown key '{key}' is ignored.{suggest(key, known)}", key)

    def refuse_misspelt(self, key: str, known: Collection[str]) -> None:
        """Raise for a near miss, as ignoring it would make another model than the one meant."""
        if close := get_close_matches(str(key).lower(), known, n=1, cutoff=0.8):
            raise self.error(f"the key '{key}' is unknown. Did you mean '{close[0]}'?", key)

    def get(self, key: str, parse: Parser, default: Any = None) -> Any:
        try:
            return parse(self.values[key]) if key in self.values else default
        except ValueError as error:
            raise self.error(f"the value of '{key}' is wrong: {error}.", key) from None

    def need(self, key: str, parse: Parser) -> Any:
        if key not in self.values:
            raise self.error(f"the key '{key}' is missing here. Add it.", key)
        return self.get(key, parse)

    def mapping(self, key: str) -> Fields:
        value = self.values.get(key, {})
        if not isinstance(value, Mapping):
            raise self.error(f"'{key}' takes 'name: value' lines.", key)
        return Fields(value, self.context, self._key or key)

    def entries(self, key: str) -> list[Fields]:
        """Return a list of mappings, in which a plain name stands for `model: name`."""
        items = self.values.get(key)
        if not isinstance(items, list) or not items:
            raise self.error(f"'{key}' takes a list with at least one entry.", key)
        mappings = [item if isinstance(item, Mapping) else {"model": item} for item in items]
        return [Fields(mapping, self.context, self._key or key) for mapping in mappings]


def _with_revision(value: object) -> str:
    if not isinstance(value, Mapping):
        return text(value or "")
    return "@".join(text(value[key]) for key in ("path", "revision") if value.get(key))
