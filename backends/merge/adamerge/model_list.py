"""The base and the named models that coefficients apply to, from a model config or from flags."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gpudeck.backends.merge.adamerge.lambdas import Lambdas
from gpudeck.backends.merge.fields import Context, Fields
from gpudeck.backends.merge.recipe import Recipe, Source
from gpudeck.backends.protocol.documents import load_section
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import text
from gpudeck.common.units import plural


class NamedModel(NamedTuple):
    """A model, with the name of its column of coefficients if it has one."""

    name: str | None
    model: str


def split_name(value: str, context: Context) -> NamedModel:
    """Parse `NAME=PATH`, or a path alone, such as the `sft-lr=1e-5` of a sweep."""
    match = re.fullmatch(r"([\w.-]+)=(.+)", value)
    if match and not os.path.exists(context.locate(value)):
        return NamedModel(match[1], match[2])
    return NamedModel(None, value)


def read_model_config(path: str, context: Context) -> tuple[str | None, list[NamedModel]]:
    """Read the base and the models. A relative path may also start at the file's folder."""
    context = context._replace(folders=(*context.folders, os.path.dirname(path)))
    fields = Fields(load_section(path), context)
    fields.expect(("base_model", "models"))

    def located(value: object) -> str:
        return str(context.model(value))

    def model_of(entry: Fields) -> str:
        return str(entry.need("path" if "path" in entry.values else "model", located))

    if isinstance(fields.need("models", lambda value: value), Mapping):
        listed = fields.mapping("models")
        for name in fields.values["models"].keys() - listed.values.keys():
            raise listed.error(f"'{name}' has no model. Give its path or Hub id.", name)
        models = [
            NamedModel(
                n, model_of(listed.mapping(n)) if isinstance(v, dict) else listed.get(n, located)
            )
            for n, v in listed.values.items()
        ]
    else:
        models = [NamedModel(e.get("name", text), model_of(e)) for e in fields.entries("models")]
    return fields.get("base_model", located), models


def in_column_order(models: Sequence[NamedModel], lambdas: Lambdas) -> list[NamedModel]:
    """Order the models as the columns are: by name where both have names, and else as given."""
    columns, names = len(lambdas.rows[0]), lambdas.model_names
    if len(models) != columns:
        listed = f" ({', '.join(names)})" if names else ""
        raise UserError(
            f"{lambdas.path} has coefficients for {plural(columns, 'model')}{listed}, "
            f"but the merge has {len(models)}.",
            key="model",
        )
    named = {entry.name: entry for entry in models if entry.name}
    if not names or not named:
        return list(models)
    for name in named:
        if name not in names:
            message = f"{lambdas.path} has no coefficients for a model named '{name}'."
            raise UserError(f"{message}{suggest(name, names)}", key="model")
    unnamed = [entry for entry in models if not entry.name]
    if len(named) + len(unnamed) != columns:
        raise UserError("Two models have the same name. Give each its own.", key="model")
    return [named.get(name) or unnamed.pop(0) for name in names]


def column_names(models: Sequence[NamedModel]) -> list[str]:
    """Return a distinct name for each model's column."""
    names = [entry.name or os.path.basename(entry.model.rstrip("/")) for entry in models]
    return [f"{n}-{i}" if names.count(n) > 1 else n for i, n in enumerate(names, 1)]


def as_config(base: str, models: Sequence[NamedModel], weights: Sequence[float]) -> dict[str, Any]:
    """Return a mergekit config for task arithmetic with these weights."""
    entries = zip(models, weights, strict=True)
    return {
        "merge_method": "task_arithmetic",
        "base_model": base,
        "models": [{"model": m.model, "parameters": {"weight": weight}} for m, weight in entries],
    }


def with_lambdas(recipe: Recipe, lambdas: Lambdas, rows: Mapping[str, int]) -> Recipe:
    """Return the recipe of `as_config`, with each tensor's coefficients as its weights."""

    def weighted(column: int, source: Source) -> Source:
        def weight(name: str, depth: float) -> float:
            return lambdas.rows[rows[name]][column] if name in rows else 0.0

        return source._replace(scope={"weight": weight})

    [part] = recipe.slices
    sources = tuple(weighted(column, source) for column, source in enumerate(part.sources))
    return replace(recipe, slices=(part._replace(sources=sources),))
