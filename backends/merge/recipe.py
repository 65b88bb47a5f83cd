"""Describes what to merge and how, whether a config or flags said it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpudeck.backends.merge.methods.method import Method
from gpudeck.backends.merge.parameters import Scope, filters_in
from gpudeck.backends.weights.dtypes import DType


class Model(NamedTuple):
    """A folder or a Hub id, with perhaps an adapter to fold into it."""

    name: str
    adapter: str | None = None

    def __str__(self) -> str:
        return "+".join(self.parts())

    def parts(self) -> list[str]:
        return [self.name, self.adapter] if self.adapter else [self.name]


class Source(NamedTuple):
    """One model's part in a slice: its layers and its parameters."""

    model: Model
    layers: range | None  # None for all
    scope: Scope


class Slice(NamedTuple):
    """A run of output layers. The base, if there is one, is among the sources."""

    sources: tuple[Source, ...]
    base: Model | None
    scope: Scope
    module: str | None = None  # the part of the model that it makes, if the config has `modules`
    is_copy: bool = False  # whether its one source is taken as it is, whatever the method


class TokenRule(NamedTuple):
    """Where a token's row comes from in the models that lack it, or with `force` in all."""

    model: Model | None  # None for a row of zeros
    token: str | int  # in that model
    force: bool


class Tokenizer(NamedTuple):
    """Which tokenizer the result gets, and where the rows of particular tokens come from."""

    source: Model | None  # None for the union of all
    rules: Mapping[str, TokenRule]
    pad_to: int


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What to merge and how, checked but with no model opened."""

    method: Method
    slices: tuple[Slice, ...]
    scope: Scope
    dtype: DType | None = None
    out_dtype: DType | None = None
    tokenizer: Tokenizer | None = None
    chat_template: str | None = None
    config_source: Model | None = None
    moves_any_layers: bool = False
    document: Mapping[str, Any] = field(default_factory=dict)  # as a mergekit config

    @property
    def primary(self) -> Model:
        """Return the model whose config, tensor names and, by default, tokenizer the result has."""
        first = self.slices[0]
        return first.base or first.sources[0].model

    def models(self) -> list[Model]:
        """Return every model that is read, the primary one first."""
        found: list[Model | None] = [self.primary]
        found += [source.model for part in self.slices for source in part.sources]
        found.append(self.config_source)
        if self.tokenizer:
            found += [self.tokenizer.source, *(r.model for r in self.tokenizer.rules.values())]
        return [model for model in dict.fromkeys(found) if model]

    def filters(self) -> set[str]:
        scopes = [self.scope, *(part.scope for part in self.slices)]
        scopes += [source.scope for part in self.slices for source in part.sources]
        return {part for scope in scopes for part in filters_in(scope)}

    def names(self) -> list[str]:
        """Return the folders and Hub ids of those models and their adapters."""
        return list(dict.fromkeys(name for model in self.models() for name in model.parts()))

    def bases(self) -> dict[str, str]:
        """Map each adapter after a '+' to the model that stands in for the base that it names."""
        return {model.adapter: model.name for model in self.models() if model.adapter}
